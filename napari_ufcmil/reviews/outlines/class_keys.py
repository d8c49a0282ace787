"""Finding the GeoJSON property that holds an outline's class, on which programs differ."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum
from functools import lru_cache
from typing import Any, NamedTuple

from ...base.text import split_camel_case
from ...results.outlines import (
    CLEAN_NAMES,
    IGNORED_NAMES,
    LESION_NAMES,
    UNCLASSIFIED,
    meaningful_title,
    name_variants,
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


class OutlineName(NamedTuple):
    """An outline's name. Unless `classified`, it may be a title rather than a class."""

    text: str
    classified: bool


class _KeyRank(IntEnum):
    """How surely a key's name means a class, from the surest down."""

    CLASS = 0
    LABEL = 1
    TITLE = 2
    OTHER = 3
    REMARK = 4
    NUMBER = 5


def names_of(properties: Sequence[Mapping[str, Any]]) -> list[OutlineName]:
    """The name of each outline of one file. All of them together show which key holds it."""
    texts = [dict(_texts(each, ())) for each in properties]
    values = defaultdict(set)
    for own in texts:
        for key, text in own.items():
            values[key].add(text)
    priorities = {key: each for key in values if (each := _priority(key, values[key]))}
    names = []
    for own in texts:
        if keys := own.keys() & priorities.keys():
            key = min(keys, key=lambda key: (priorities[key], key))
            names.append(OutlineName(own[key], priorities[key].classified))
        else:
            names.append(OutlineName(UNCLASSIFIED, False))
    return names


class _KeyPriority(NamedTuple):
    """A sort key for properties: a class first, then the one with the most usual class names."""

    not_a_class: bool
    fewer_usual: int
    rank: _KeyRank
    place: int
    classified: bool


def _priority(key: Key, values: set[str]) -> _KeyPriority | None:
    """A key's priority, or None if it says nothing of what the outlines are."""
    rank, word = _rank(key), _head(key)
    usual = set().union(*map(name_variants, values)) & (_TISSUES | IGNORED_NAMES)
    if key in _QUPATHS:
        return _KeyPriority(False, 0, rank, 0, True)
    if key[-1] in _CODES or all(value.isdecimal() for value in values):
        rank = _KeyRank.NUMBER if rank <= _KeyRank.LABEL else _KeyRank.REMARK
    # An unknown key that tells outlines apart is used, so that its values are asked about.
    telling = len(values) > 1 and rank == _KeyRank.OTHER
    if rank in (_KeyRank.OTHER, _KeyRank.REMARK) and not (telling or usual & _TISSUES):
        return None
    # One value for the whole file may be the slide's diagnosis.
    count = len(usual) * (rank <= _KeyRank.TITLE or len(values) > 1)
    if rank == _KeyRank.CLASS:
        return _KeyPriority(False, 0, rank, 1, True)
    place = _LABELS.index(word) if word in _LABELS else 0
    classified = rank == _KeyRank.LABEL or (rank == _KeyRank.OTHER and bool(usual))
    return _KeyPriority(True, -count, rank, place, classified)


def _rank(key: Key) -> _KeyRank:
    word = _head(key)
    if key[:1] == (COLLECTION,):
        return _KeyRank.OTHER
    if word in _CLASSES:
        return _KeyRank.CLASS
    if word in _LABELS:
        return _KeyRank.LABEL
    if key in (("name",), ("title",)):
        return _KeyRank.TITLE
    return _KeyRank.REMARK if word in _REMARKS else _KeyRank.OTHER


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
    return tuple(re.findall(r"[^\W_]+", split_camel_case(name).casefold()))


@lru_cache(maxsize=4096)
def _may_hold_class(key: Key) -> bool:
    if not key or "measurements" in key or (_rank(key) > _KeyRank.LABEL and key[-1:] == ("id",)):
        return False
    # Digital Slide Archive keeps a user's own keys below "user".
    return not _NO_CLASS & {*(word for word in key if word not in ("user", "id")), _head(key)}


def _text(key: Key, value: Any) -> str:
    if isinstance(value, list):  # QuPath's derived classes, or Cytomine's terms
        listed = _rank(key) <= _KeyRank.LABEL and value
        return ": ".join(filter(None, (_text(key, each) for each in listed or ())))
    if isinstance(value, dict):
        return _text(key, value.get("name"))
    if isinstance(value, int | float):
        if _TISSUES.intersection(key) and value in (0, 1):  # is_tumor
            return f"{'_'.join(key)}={bool(value)}"
        return str(int(value)) if value % 1 == 0 and not isinstance(value, bool) else ""
    text = (value or "").strip()
    if _rank(key) == _KeyRank.CLASS:
        return flattened[1] if (flattened := _FLATTENED.fullmatch(text)) else text
    return "" if _DRAWING.fullmatch(text) else meaningful_title(text)
