"""Where GeoJSON keeps an outline's class. The standard is silent, so programs differ."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum
from functools import lru_cache
from typing import Any, NamedTuple

from ...results.outlines import (
    CLEAN_NAMES,
    IGNORED_NAMES,
    LESION_NAMES,
    UNCLASSIFIED,
    meaningful,
    spellings,
)

# The words of a property's path: ("label", "value"), or ("class", "name") for className
Key = tuple[str, ...]

_TISSUES = LESION_NAMES | CLEAN_NAMES
# Words that leave a key's meaning to the word before them
_CODES = {"id", "ids", "index", "code"}
_SUFFIXES = {"name", "names", "value", "text", "title", *_CODES}
_QUPATHS = (("classification",), ("classification", "name"), ("classification", "names"))
# The key below which an outline has the properties of the collection that it is in
COLLECTION = "collection"
_CLASSES = {"classification", "class", "classes", "classname", "category", "term", "terms"}
_LABELS = ("label", "labels", "group", "type", "layer", "tag", "tags")
_REMARKS = {"description", "comment", "comments", "note", "notes", "text"}
_NO_CLASS = {
    *("id", "uuid", "uid", "guid", "color", "colour", "fill", "stroke", "line", "font", "style"),
    *("author", "creator", "annotator", "by", "user", "date", "time", "timestamp", "created"),
    *("updated", "modified", "file", "filename", "path", "url", "unit", "units", "version"),
    *("slide", "image"),
}
_DRAWING = re.compile(
    r"(?i)(multi)?(polygon|point|line(string)?)|polyline|rect(angle)?|box|ellipse|circle|spline"
    r"|freehand|brush|area|feature|pathannotationobject|default|none|null|nan"
    r"|#[0-9a-f]{6,8}|rgba?\(.*|[0-9a-f-]{24,}"
)
# A program that keeps only flat columns, such as GeoPandas, saves QuPath's class as text.
_FLATTENED = re.compile(r"""\{.*?["']name["']\s*:\s*["'](.*?)["']\s*[,}].*""", re.DOTALL)


class Name(NamedTuple):
    """What an outline is called. Unless `classified`, that may be no class at all."""

    text: str
    classified: bool


class _Rank(IntEnum):
    """What a key's own words say of it, from the surest down."""

    CLASS = 0
    LABEL = 1
    TITLE = 2
    OTHER = 3
    REMARK = 4
    NUMBER = 5


def names_of(properties: Sequence[Mapping[str, Any]]) -> list[Name]:
    """The name of each outline of one file. All of them together show which key holds it."""
    texts = [dict(_texts(each, ())) for each in properties]
    values = defaultdict(set)
    for own in texts:
        for key, text in own.items():
            values[key].add(text)
    orders = {key: order for key in values if (order := _order(key, values[key]))}
    names = []
    for own in texts:
        if keys := own.keys() & orders.keys():
            key = min(keys, key=lambda key: (orders[key], key))
            names.append(Name(own[key], orders[key].classified))
        else:
            names.append(Name(UNCLASSIFIED, False))
    return names


class _Order(NamedTuple):
    """A key's place: a class first, and then whichever holds most of the usual names."""

    not_a_class: bool
    fewer_usual: int
    rank: _Rank
    place: int
    classified: bool


def _order(key: Key, values: set[str]) -> _Order | None:
    """None for a key that says nothing of what the outlines are."""
    rank, word = _rank(key), _head(key)
    usual = set().union(*map(spellings, values)) & (_TISSUES | IGNORED_NAMES)
    if key in _QUPATHS:
        return _Order(False, 0, rank, 0, True)
    if key[-1] in _CODES or all(value.isdecimal() for value in values):
        rank = _Rank.NUMBER if rank <= _Rank.LABEL else _Rank.REMARK
    # An unknown key that tells outlines apart is used, so that its values are asked about.
    telling = len(values) > 1 and rank == _Rank.OTHER
    if rank in (_Rank.OTHER, _Rank.REMARK) and not (telling or usual & _TISSUES):
        return None
    # One value for the whole file may be the slide's diagnosis.
    count = len(usual) * (rank <= _Rank.TITLE or len(values) > 1)
    if rank == _Rank.CLASS:
        return _Order(False, 0, rank, 1, True)
    place = _LABELS.index(word) if word in _LABELS else 0
    classified = rank == _Rank.LABEL or (rank == _Rank.OTHER and bool(usual))
    return _Order(True, -count, rank, place, classified)


def _rank(key: Key) -> _Rank:
    word = _head(key)
    if key[:1] == (COLLECTION,):
        return _Rank.OTHER
    if word in _CLASSES:
        return _Rank.CLASS
    if word in _LABELS:
        return _Rank.LABEL
    if key in (("name",), ("title",)):
        return _Rank.TITLE
    return _Rank.REMARK if word in _REMARKS else _Rank.OTHER


def _head(key: Key) -> str:
    """The word that says what a key holds: "type" of annotation_type, "label" of label.value."""
    return next((word for word in reversed(key) if word not in _SUFFIXES), key[-1])


def _texts(properties: Mapping[str, Any], above: Key) -> Iterator[tuple[Key, str]]:
    """Each value at any depth that could be a class, as text."""
    for name, value in properties.items():
        key = above + _words(name)
        if isinstance(value, dict):
            yield from _texts(value, key)
        elif _may_hold_class(key) and (text := _text(key, value)):
            yield key, text


@lru_cache(maxsize=4096)
def _words(name: str) -> Key:
    return tuple(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()))


@lru_cache(maxsize=4096)
def _may_hold_class(key: Key) -> bool:
    if not key or "measurements" in key or (_rank(key) > _Rank.LABEL and key[-1:] == ("id",)):
        return False
    # Digital Slide Archive keeps a user's own keys below "user".
    return not _NO_CLASS & {*(word for word in key if word not in ("user", "id")), _head(key)}


def _text(key: Key, value: Any) -> str:
    if isinstance(value, list):  # QuPath's derived classes, or Cytomine's terms
        listed = _rank(key) <= _Rank.LABEL and value
        return ": ".join(filter(None, (_text(key, each) for each in listed or ())))
    if isinstance(value, dict):
        return _text(key, value.get("name"))
    if isinstance(value, int | float):
        if _TISSUES.intersection(key) and value in (0, 1):  # is_tumor
            return f"{'_'.join(key)}={bool(value)}"
        return str(int(value)) if value % 1 == 0 and not isinstance(value, bool) else ""
    text = (value or "").strip()
    if _rank(key) == _Rank.CLASS:
        return flattened[1] if (flattened := _FLATTENED.fullmatch(text)) else text
    return "" if _DRAWING.fullmatch(text) else meaningful(text)
