"""Turns dataclasses into groups of Typer options, so that commands can share their options.

A field that is annotated with `option` becomes an option, and a field that is itself a dataclass is
expanded. A tuple is given as values joined by commas.
"""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import Field, fields, is_dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

import typer

from ..base.errors import UfcmilError


def option(text: str, *flags: str, **kwargs: Any) -> Any:
    """Declare an option with its help text. `kwargs` go to `typer.Option`, as in `min=0`."""
    return typer.Option(*flags, help=text, **kwargs)


# Metadata for a field of numbers: refuse an empty string, instead of taking it as the default.
NEVER_EMPTY = {"never_empty": True}


def second_fills(other: str) -> dict[str, str]:
    """Return metadata for a path field: if given twice, the second path goes to field `other`."""
    return {"second": other}


DeviceOption = Annotated[
    str, option("The device to compute on: cuda, mps, cpu, or auto for the first that works.")
]
MppOption = Annotated[
    float | None, option("The slides' scale in µm per pixel. It overrides the scale in the files.")
]
FeaturesOption = Annotated[
    list[Path] | None,
    option("A folder of CLAM, TRIDENT or STAMP features. Repeat it for several levels."),
]
StoreOption = Annotated[
    Path | None, option("The folder that stores extracted features. Default: in your cache folder.")
]
EncoderWeightsOption = Annotated[
    Path | None,
    option("A local file of the encoder's weights, to use instead of downloading them."),
]


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Decorate a command, so that each dataclass parameter is filled from its own options."""
    own = inspect.signature(command).parameters
    groups = {name: p.annotation for name, p in own.items() if is_dataclass(p.annotation)}
    flat = [
        each.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for name, parameter in own.items()
        for each in (option_parameters(groups[name]) if name in groups else [parameter])
    ]

    @wraps(command)
    def flattened(**given: Any) -> None:
        built = {name: _build_group(group, given) for name, group in groups.items()}
        command(**built, **given)

    flattened.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    flattened.__annotations__ = {each.name: each.annotation for each in flat}
    return flattened


def option_parameters(group: Any) -> Iterator[inspect.Parameter]:
    """Yield a Typer parameter for each option of a dataclass, including nested ones."""
    for each in _option_fields(group):
        if is_dataclass(each.type):
            yield from option_parameters(each.type)
            continue
        kind, default = each.type, as_option_value(each.default)
        if _item_type(each):
            kind = Annotated[str | None, get_args(kind)[1]]
        elif "second" in each.metadata:
            kind = Annotated[list[Path] | None, get_args(kind)[1]]
        yield inspect.Parameter(
            each.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=kind
        )


def option_values(settings: Any) -> dict[str, Any]:
    """Return the option values, by name, that would produce this dataclass instance."""
    values: dict[str, Any] = {}
    for each in _option_fields(settings):
        value = getattr(settings, each.name)
        values |= (
            option_values(value) if is_dataclass(value) else {each.name: as_option_value(value)}
        )
    return values


def _option_fields(group: Any) -> list[Field]:
    return [f for f in fields(group) if get_origin(f.type) is Annotated or is_dataclass(f.type)]


def _build_group(group: Any, given: dict[str, Any]) -> Any:
    """Build a dataclass from the parsed options, and remove those from `given`."""
    for each in _option_fields(group):
        if other := each.metadata.get("second"):
            given[each.name], *more = given[each.name] or [None]
            if len(more) > 1 or (more and given[other]):
                raise UfcmilError(
                    f"{_flag(each.name)} takes two files at most, or one with {_flag(other)}."
                )
            given[other] = more[0] if more else given[other]
    values = {}
    for each in _option_fields(group):
        if is_dataclass(each.type):
            values[each.name] = _build_group(each.type, given)
        else:
            values[each.name] = _parse_value(each, given.pop(each.name))
    return group(**values)


def _item_type(field: Field) -> type | None:
    kind = get_args(field.type)[0]
    return get_args(kind)[0] if get_origin(kind) is tuple else None


def _parse_value(field: Field, value: Any) -> Any:
    if (item := _item_type(field)) is None:
        return value
    if value is None or item is str or not (value or "never_empty" in field.metadata):
        return tuple(filter(None, map(str.strip, (value or "").split(","))))
    try:
        return tuple(map(item, value.split(",")))
    except ValueError as error:
        flag = _flag(field.name)
        raise UfcmilError(f"{flag} takes numbers joined by commas, not “{value}”.") from error


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def as_option_value(value: Any) -> Any:
    """Format a value as it is typed on the command line: a tuple is joined by commas."""
    if not isinstance(value, tuple):
        return value
    words = (each if isinstance(each, str) else str(each).removesuffix(".0") for each in value)
    return ",".join(words) or None
