"""Command-line options, declared once each: as annotated fields of the settings that they fill."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import Field, fields, is_dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

import typer

from ..base.errors import UfcmilError


def option(text: str, *flags: str, **bounds: Any) -> Any:
    """Mark a field or a parameter as an option, with its help. A tuple is typed with commas."""
    return typer.Option(*flags, help=text, **bounds)


# A field's metadata: its numbers, given as "", are refused instead of being taken as not given.
NEVER_EMPTY = {"never_empty": True}


def second_fills(other: str) -> dict[str, str]:
    """A path field's metadata: given twice, its second value is that of the `other` field."""
    return {"second": other}


DeviceOption = Annotated[str, option("auto (CUDA, MPS, then CPU), cuda, mps or cpu.")]
MppOption = Annotated[
    float | None, option("The slides' µm/px, where the files' is missing or wrong.")
]
FeaturesOption = Annotated[
    list[Path] | None,
    option("A folder of CLAM, TRIDENT or STAMP features. Repeat it for several levels."),
]
StoreOption = Annotated[Path | None, option("The feature store. Default: in your cache folder.")]
EncoderWeightsOption = Annotated[
    Path | None, option("A local copy of the encoder's weights, instead of a download.")
]


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command an option for each annotated field of its dataclass parameters."""
    own = inspect.signature(command).parameters
    groups = {name: p.annotation for name, p in own.items() if is_dataclass(p.annotation)}
    flat = [
        each.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for name, parameter in own.items()
        for each in (parameters_of(groups[name]) if name in groups else [parameter])
    ]

    @wraps(command)
    def flattened(**given: Any) -> None:
        built = {name: _built(group, given) for name, group in groups.items()}
        command(**built, **given)

    flattened.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    flattened.__annotations__ = {each.name: each.annotation for each in flat}
    return flattened


def parameters_of(group: Any) -> Iterator[inspect.Parameter]:
    """A group's options as the command line sees them, with those of the groups inside it."""
    for each in _option_fields(group):
        if is_dataclass(each.type):
            yield from parameters_of(each.type)
            continue
        kind, default = each.type, as_typed(each.default)
        if _item_type(each):
            kind = Annotated[str | None, get_args(kind)[1]]
        elif "second" in each.metadata:
            kind = Annotated[list[Path] | None, get_args(kind)[1]]
        yield inspect.Parameter(
            each.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=kind
        )


def values_of(settings: Any) -> dict[str, Any]:
    """The options that would give these settings."""
    values: dict[str, Any] = {}
    for each in _option_fields(settings):
        value = getattr(settings, each.name)
        values |= values_of(value) if is_dataclass(value) else {each.name: as_typed(value)}
    return values


def _option_fields(group: Any) -> list[Field]:
    return [f for f in fields(group) if get_origin(f.type) is Annotated or is_dataclass(f.type)]


def _built(group: Any, given: dict[str, Any]) -> Any:
    for each in _option_fields(group):
        if other := each.metadata.get("second"):
            given[each.name], *more = given[each.name] or [None]
            if len(more) > 1 or (more and given[other]):
                raise UfcmilError(
                    f"{_flag(each.name)} takes two files at most, or one with {_flag(other)}."
                )
            given[other] = more[0] if more else given[other]
    return group(
        **{
            f.name: _built(f.type, given) if is_dataclass(f.type) else _parsed(f, given.pop(f.name))
            for f in _option_fields(group)
        }
    )


def _item_type(field: Field) -> type | None:
    kind = get_args(field.type)[0]
    return get_args(kind)[0] if get_origin(kind) is tuple else None


def _parsed(field: Field, value: Any) -> Any:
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


def as_typed(value: Any) -> Any:
    """A value as a user would give it: a tuple is joined by commas."""
    if not isinstance(value, tuple):
        return value
    words = (each if isinstance(each, str) else str(each).removesuffix(".0") for each in value)
    return ",".join(words) or None
