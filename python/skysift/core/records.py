"""Frozen dataclasses from loose data, such as JSON or the command line gives, checked against their annotations."""

from __future__ import annotations

import math
from dataclasses import is_dataclass
from types import UnionType
from typing import Any, Literal, get_args, get_origin, get_type_hints

_WANTED = {int: "a whole number, 0 or more", float: "a number, 0 or more", bool: "true or false", str: "text"}


def typed(kind: Any, value: Any, name: str = "") -> Any:
    """`value` as a `kind`. Numbers must be finite and not negative. A ValueError names what is wrong."""
    origin, parts = get_origin(kind), get_args(kind)
    if isinstance(kind, type) and is_dataclass(kind):
        hints = get_type_hints(kind)
        if not isinstance(value, dict) or not value.keys() <= hints.keys():
            raise ValueError(f"{kind.__name__} has only the fields {', '.join(hints)}")
        return kind(**{key: typed(hints[key], item, key) for key, item in value.items()})
    if origin is UnionType:  # only `X | None`
        return None if value is None else typed(parts[0], value, name)
    if origin is tuple:
        items = list(value) if isinstance(value, list | tuple) else [value]
        kinds = parts[:1] * len(items) if parts[-1] is ... else parts
        if len(kinds) != len(items):
            raise ValueError(f"{name} needs {len(kinds)} values, not {value!r}")
        return tuple(typed(part, item, name) for part, item in zip(kinds, items, strict=True))
    if origin is Literal:
        if value not in parts:
            raise ValueError(f"{name} must be one of {', '.join(parts)}, not {value!r}")
        return value
    value = float(value) if kind is float and type(value) is int else value
    if type(value) is not kind or (kind in (int, float) and not 0 <= value < math.inf):
        raise ValueError(f"{name} must be {_WANTED[kind]}, not {value!r}")
    return value
