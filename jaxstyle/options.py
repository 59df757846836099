"""Dataclass fields with a help text and a range, from which flags and validation derive."""

import dataclasses
import functools
import math
import numbers
import reprlib
import types
import typing
from collections.abc import Iterable
from typing import Any, Literal

from jaxstyle.errors import InputError

_MAX_MAGNITUDE = 1e30  # sums of such values stay within float32


@dataclasses.dataclass(frozen=True)
class About:
    """The metadata in a field's `Annotated` type. The bounds are inclusive."""

    help: str
    low: float = -math.inf
    high: float = math.inf
    traceable: bool = False  # of a control: whether `render` accepts a traced value


@dataclasses.dataclass(frozen=True)
class Option:
    """A dataclass field. A tuple has `count` items of `kind`; a scalar has no `count`."""

    name: str
    default: Any
    info: About
    kind: type
    choices: tuple[Any, ...] | None
    count: int | Literal["+"] | None
    optional: bool

    @property
    def flag(self) -> str:
        return format_flag(self.name)

    def validate(self, value: object) -> Any:
        """Returns `value` as the field's built-in type, or raises an InputError."""
        if value is None and self.optional:
            return None
        if self.count is None:
            return self._validate_item(value)
        items = tuple(value) if isinstance(value := _unwrap_scalar(value), Iterable) else ()
        if not items or self.count not in ("+", len(items)):
            expected = "one or more" if self.count == "+" else self.count
            raise InputError(f"{self.name} takes {expected} values, got {value!r}", self.name)
        return tuple(map(self._validate_item, items))

    def _validate_item(self, value: object) -> object:
        value = _unwrap_scalar(value)
        if requirement := self._find_violation(value):
            raise InputError(f"{self.name} must be {requirement}, got {reprlib.repr(value)}", self.name)
        return self.kind(value)

    def _find_violation(self, value: object) -> str | None:
        if self.choices:
            return None if value in self.choices else f"one of {', '.join(map(str, self.choices))}"
        if self.kind is bool:
            return None if isinstance(value, bool) else "true or false"
        if self.kind not in (int, float):
            return None
        if not isinstance(value, numbers.Integral if self.kind is int else numbers.Real):
            return "an integer" if self.kind is int else "a number"
        low, high = self.info.low, self.info.high
        number: Any = value
        if low <= number <= high:
            return None if abs(number) <= _MAX_MAGNITUDE else f"at most {_MAX_MAGNITUDE:g} in magnitude"
        return f"in [{low}, {high}]" if high < math.inf else f"at least {low}" if low > -math.inf else "a finite number"


def _unwrap_scalar(value: Any) -> object:
    return value.item() if getattr(value, "shape", None) == () else value


def format_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@functools.cache
def get_options(cls: type) -> dict[str, Option]:
    """Returns the fields of a dataclass. A subclass that only changes a default inherits the field's `About`."""
    infos = {
        name: hint.__metadata__[0]
        for base in reversed(cls.__mro__)
        for name, hint in typing.get_type_hints(base, include_extras=True).items()
        if hasattr(hint, "__metadata__")
    }
    hints = typing.get_type_hints(cls)
    options = {}
    for field in dataclasses.fields(cls):
        hint = hints[field.name]
        optional = typing.get_origin(hint) in (types.UnionType, typing.Union)
        hint = typing.get_args(hint)[0] if optional else hint
        count: int | Literal["+"] | None = None
        if typing.get_origin(hint) is tuple:
            items = typing.get_args(hint)
            hint, count = items[0], "+" if items[-1] is ... else len(items)
        choices = typing.get_args(hint) or None
        kind = type(choices[0]) if choices else hint
        info = infos.get(field.name, About(""))
        options[field.name] = Option(field.name, field.default, info, kind, choices, count, optional)
    return options


@dataclasses.dataclass(frozen=True)
class ValidatedConfig:
    """A frozen dataclass whose values are checked against their types and ranges."""

    def __post_init__(self) -> None:
        for name, option in get_options(type(self)).items():  # type: ignore[arg-type]
            if (value := getattr(self, name)) is not option.default:
                object.__setattr__(self, name, option.validate(value))
