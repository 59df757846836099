"""`--sweep NAME=VALUE,VALUE...`: one result for each combination of control values."""

import itertools
import re
from collections.abc import Collection, Sequence

from jaxstyle.controls import Controls, ControlValue
from jaxstyle.errors import InputError
from jaxstyle.options import Option, get_options

_BOOLEANS = {"true": True, "on": True, "false": False, "off": False}


def _parse_value(option: Option, text: str) -> ControlValue:
    if option.optional and text == "none":
        return None
    items = text.split("x") if option.count else [text]
    try:
        values = [_BOOLEANS[item.lower()] if option.kind is bool else option.kind(item) for item in items]
    except KeyError, ValueError:
        raise InputError(f"{option.name} cannot be {text!r}", parameter=option.name) from None
    return option.validate(values if option.count else values[0])


def expand_sweeps(
    sweeps: Sequence[str], fixed_names: Collection[str]
) -> dict[tuple[str, ...], dict[str, ControlValue]]:
    """Returns the controls of each combination, keyed by its tags, such as `("blend=0.5", "grid=2x2")`."""
    options = get_options(Controls)
    axes: dict[str, dict[str, ControlValue]] = {}
    for sweep in sweeps:
        label, _, values = sweep.partition("=")
        name = label.replace("-", "_")
        if name not in options or not values or "/" in values:  # the values become part of a file name
            raise InputError(f"--sweep takes a control and its values, such as blend=0,0.5,1, got {sweep!r}")
        if name in axes or name in fixed_names:
            raise InputError(f"{name} is swept, and cannot be given a second time", parameter=name)
        texts = (re.sub(r"\s+", "x", text.strip()) for text in values.split(","))
        axes[name] = {f"{label}={text}": _parse_value(options[name], text) for text in texts}
    combinations = itertools.product(*axes.values())
    return {tags: {name: axes[name][tag] for name, tag in zip(axes, tags, strict=True)} for tags in combinations}
