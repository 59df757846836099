"""Writes docs/api.md from the docstrings and the list of controls: python docs/generate_api.py"""

import annotationlib
import inspect
import math
import re
from collections.abc import Callable
from pathlib import Path

import jaxstyle
from jaxstyle import specs
from jaxstyle.controls import Controls
from jaxstyle.options import Option, get_options

PAGE = Path(__file__).with_name("api.md")


def format_signature(name: str, function: Callable[..., object]) -> str:
    signature = inspect.signature(function, annotation_format=annotationlib.Format.STRING)
    parameters = [x.replace(annotation=x.empty) for x in signature.parameters.values() if x.name != "self"]
    text = str(signature.replace(parameters=parameters, return_annotation=signature.empty))
    return f"```python\n{name}{re.sub(r'<[^=]* at 0x\w+>', '...', text)}\n```"


def format_docstring(value: object) -> str:
    """Converts the sections of a Google-style docstring to Markdown."""

    def format_section(match: re.Match[str]) -> str:
        title, body = match[1], inspect.cleandoc("\n" + match[2])
        if title == "Example":
            return f"```pycon\n{body}\n```\n\n"
        return f"**{title}**\n\n{re.sub(r'(?m)^(\S+): ', r'- `\1`: ', body)}\n\n"

    return re.sub(r"(?m)^(\w+):\n((?:    .*\n)+)\n?", format_section, f"{inspect.getdoc(value)}\n").strip()


def format_entry(name: str) -> str:
    value = getattr(jaxstyle, name)
    has_signature = not inspect.isclass(value) or "__init__" in vars(value)
    parts = [f"## {name}", *[format_signature(name, value) for _ in range(has_signature)], format_docstring(value)]
    for method_name, method in vars(value).items() if inspect.isclass(value) else ():
        if inspect.isfunction(method) and method.__doc__ and (method_name[0] != "_" or method_name == "__call__"):
            parts += [format_signature(f"{name}.{method_name}", method), format_docstring(method)]
    return "\n\n".join(parts)


def format_control(option: Option) -> str:
    info, name = option.info, option.name
    bounds = f"{info.low} to {info.high}" if info.high < math.inf else f"from {info.low}" * (info.low > -math.inf)
    models = ["any style"] * (name in specs.ANY_STYLE_CONTROLS) + ["CTDP"] * (name in specs.CTDP_CONTROLS) or ["all"]
    cells = f"`{name}`", f"`{option.default!r}`", ", ".join(option.choices or [bounds]), ", ".join(models)
    return f"| {' | '.join(cells)} | {'yes' * info.traceable} | {info.help} |"


def generate_page() -> str:
    header = "| Keyword | Default | Values | Models | Traceable | Is |\n|---|---|---|---|---|---|\n"
    parts = [
        "# API reference",
        "`python docs/generate_api.py` writes this page from the docstrings. [Python](python.md) is the guide.",
        "## Controls",
        header + "\n".join(map(format_control, get_options(Controls).values())),
        *map(format_entry, sorted(jaxstyle.__all__, key=str.lower)),
    ]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(generate_page(), encoding="utf-8")
