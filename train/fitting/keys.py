"""The names of checkpoints and trials: digests of all that decides their outcome.

The text that is digested is a stored format. It is spelled out here, so that a class can be renamed
or its fields reordered without losing a stored file.
"""

from dataclasses import fields, is_dataclass
from typing import Any

from napari_ufcmil.base.files import text_digest
from napari_ufcmil.base.settings import Classes, EncoderSpec, Imported, Pipeline, Tiling

from ..cohort.cohort import Member
from .recipe import Recipe

# Each type's stored name, then its fields. A field that is missing here is spelled last.
_SPELLINGS = {
    Classes: "Classes names negative",
    Pipeline: "Pipeline tiling encoder precision imported",
    Tiling: "Tiling mpps patch_px min_tissue_share min_stain faint_stain drop_ink",
    EncoderSpec: "EncoderSpec name architecture repository input_px mean std pooling arguments "
    "swiglu revision weights_sha256",
    Imported: "Imported placed scaled encoder",
    Member: "Member slide_id patient_id label fingerprint slide_mpp annotation exhaustive "
    "groups split",
    Recipe: "Recipe seed shares local_head epochs patience srls_epochs learning_rate delta "
    "smoothing pooling pseudo_labels neighbour_smoothing guided_epochs folds sites_apart "
    "room_for_alpha max_imbalance train_on_masks architecture position label_smoothing "
    "last_epochs srls_std",
}
# Options that count through `shares`, `room_for_alpha` and `local_head`.
_IMPLIED = ("split", "alpha", "split_for_alpha", "preset")
# Later fields are left out while they have the value that earlier releases implied.
_AS_BEFORE = {
    "detection": 1,
    "correction": "",
    "tuned": False,
    "survey": True,
    "reading": 1,
    "weight_bits": 8,
}


class _Text(str):
    __repr__ = str.__str__


def stored_name(*parts: object) -> str:
    return text_digest(*map(_spelled, parts))


def _spelled(value: Any) -> object:
    if isinstance(value, list | tuple):
        return type(value)(map(_spelled, value))
    if not is_dataclass(value):
        return value
    kind, *names = _SPELLINGS[type(value)].split()
    implied = _IMPLIED if isinstance(value, Recipe) else ()
    names += [each.name for each in fields(value) if each.name not in (*names, *implied)]
    values = {name: _spelled(getattr(value, name)) for name in names}
    values = {k: v for k, v in values.items() if (k, v) not in _AS_BEFORE.items()}
    if isinstance(value, Recipe):
        values["folds"] = value.fold_count
        for name in ("architecture", "position"):
            word = str(values[name])
            values[name] = _Text(f"<{name.title()}.{word.upper().replace('-', '_')}: {word!r}>")
    return _Text(f"{kind}({', '.join(f'{name}={each!r}' for name, each in values.items())})")
