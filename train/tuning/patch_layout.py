"""Inferring which folders of a patch dataset are classes, splits, or mere wrappers."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from os.path import commonprefix
from pathlib import Path, PurePosixPath

from napari_ufcmil.base.errors import UfcmilError, short_list
from napari_ufcmil.base.text import normalise_name, split_camel_case
from napari_ufcmil.results.outlines import CLEAN_NAMES, LESION_NAMES
from napari_ufcmil.tables.spelling import alphanumeric

from ..cohort.label_table.classes import NO_LESION

TRAIN, VALIDATION, CALIBRATION, TEST = "train", "validation", "calibration", "test"
LAYOUT = "Give a folder or zip file that holds one folder of JPEG, PNG or TIFF patches per class."

# The files of each class, by its folder's name
Files = dict[str, list[PurePosixPath]]
_Folders = Mapping[PurePosixPath, tuple[str, ...]]

# Of two words in one name the first here wins, so train_val is for training.
_SPLIT_WORDS = {
    TEST: r"test(ing|s)?|holdout|heldout|unseen",
    TRAIN: r"train(ing|val)?",
    CALIBRATION: r"calib(ration)?",
    VALIDATION: r"val(id(ate|ation)?)?|dev(el(opment)?)?|eval(uation)?",
}
_FILLER = r"(set|data(set)?|split|images?|patches|tiles)"
_USUAL_CLASSES = {*map(alphanumeric, LESION_NAMES | CLEAN_NAMES), *NO_LESION, "malignant"}
_NUMBERED_GROUP = re.compile(r"(fold|batch|part|site|cent(er|re)|patient|case|slide|p)\d+|\d+x")


@lru_cache(maxsize=4096)
def split_named(name: str) -> str | None:
    """The split that a name such as val, TestSet or pcam_train stands for."""
    found = (split for split in _SPLIT_WORDS if any(_means(split, word) for word in _words(name)))
    return next(found, None)


def sort_patches(path: Path, names: Sequence[PurePosixPath]) -> dict[str, Files]:
    """Group files by split and class. Those in no split's folder are for training.

    `names` are relative to the dataset, whose `path` is only for error messages.
    """
    folders = _unwrapped({name: name.parts[:-1] for name in names})
    splits, below = {}, {}
    for name, parts in folders.items():
        named = set(map(split_named, parts))
        order = (TEST, CALIBRATION, VALIDATION)
        splits[name] = next((split for split in order if split in named), TRAIN)
        below[name] = _without_splits(parts)
    # A test split often comes without labels.
    labelled = _unwrapped({n: parts for n, parts in below.items() if parts or splits[n] != TEST})
    _require_one_level(path, labelled)
    spelled: dict[str, str] = {}
    files: dict[str, Files] = defaultdict(lambda: defaultdict(list))
    for name in sorted(names, key=lambda name: splits[name] != TRAIN):
        (own, *_), split = labelled.get(name) or ("",), splits[name]
        if not own and split != TEST:
            raise UfcmilError(f"{path / name}: lies in no class's folder. {LAYOUT}")
        usual = spelled.setdefault(normalise_name(own), own)
        if usual != own and split == TRAIN:
            raise UfcmilError(f"{path}: two folders differ only in case or spacing. Join them.")
        files[split][usual].append(name)
    return {split: dict(own) for split, own in files.items()}


def wrapper_of(names: Sequence[PurePosixPath]) -> tuple[str, ...]:
    """The folders that all patches lie in."""
    return tuple(commonprefix([name.parts[:-1] for name in names]))  # noqa: RUF071


def _unwrapped(folders: _Folders) -> _Folders:
    """Without the folders that all have in common, unless that would leave nothing of any."""
    depth = len(commonprefix([*folders.values()]))  # noqa: RUF071
    if all(len(parts) == depth for parts in folders.values()):
        return folders
    return {name: parts[depth:] for name, parts in folders.items()}


def _without_splits(parts: Sequence[str]) -> tuple[str, ...]:
    """The folders that are no splits. One such as train_normal leaves its class behind."""
    others = [part for part in parts if not split_named(part)]
    kept = []
    for part in parts:
        if not split_named(part):
            kept.append(part)
        elif rest := _class_in(part):
            only_class = all(_NUMBERED_GROUP.fullmatch(alphanumeric(other)) for other in others)
            kept += [rest] * (only_class or alphanumeric(rest) in _USUAL_CLASSES)
    return tuple(kept)


def _class_in(name: str) -> str:
    words = re.split(r"[\s_.-]+", split_camel_case(name))
    return " ".join(w for w in words if not (split_named(w) or re.fullmatch(_FILLER, w.casefold())))


def _require_one_level(path: Path, folders: _Folders) -> None:
    """Stop if the folders below the first level could be the classes just as well."""
    inside = defaultdict[str, set[str]](set)
    for parts in filter(None, folders.values()):
        inside[alphanumeric(parts[0])].update(map(alphanumeric, parts[1:]))
    holders = Counter(each for own in inside.values() for each in own)
    for top, own in inside.items():
        if _USUAL_CLASSES.intersection(inside):
            doubtful = own & inside.keys() if top not in _USUAL_CLASSES else set()
        else:
            shared = {each for each in own if holders[each] > 1}
            if not _NUMBERED_GROUP.fullmatch(top):
                shared = {each for each in shared if not _NUMBERED_GROUP.fullmatch(each)}
            doubtful = own & _USUAL_CLASSES or (shared if len(shared) > 1 else set())
        if doubtful:
            tops = sorted({parts[0] for parts in folders.values() if parts})
            raise UfcmilError(
                f"{path}: it is unclear whether the classes are its folders {short_list(tops)}, or "
                f"{short_list(sorted(doubtful))} inside them. Call the folders of splits train, "
                "val and test, and put all of a class's other patches in one folder."
            )


def _words(name: str) -> list[str]:
    spaced = split_camel_case(name).casefold()
    return re.findall(r"[^\W\d_]+", re.sub(r"(hold|held)[\s_-]out", r"\1out", spaced))


def _means(split: str, word: str) -> bool:
    return bool(re.fullmatch(f"({_SPLIT_WORDS[split]}){_FILLER}?", word))
