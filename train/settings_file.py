"""Reading options from a TOML file with --config, and writing a run's settings.toml."""

import difflib
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, get_args

import tomli_w
import typer
from pydantic import Field, TypeAdapter, ValidationError

from napari_ufcmil.analysis.batch.compute_options import ComputeOptions
from napari_ufcmil.base import limits
from napari_ufcmil.base.errors import UfcmilError
from napari_ufcmil.base.file_format import require_readable_version
from napari_ufcmil.base.files import write_text
from napari_ufcmil.base.text import read_bytes
from napari_ufcmil.features.encoders.catalogue import ENCODERS
from napari_ufcmil.terminal.console import RuleOption
from napari_ufcmil.terminal.options import option_parameters

from .cohort.options import CohortOptions, ExternalTestOptions
from .compare.options import ComparisonOptions
from .fitting.settings import TrainingSettings
from .tuning.options import TuningOptions

SETTINGS_NAME = "settings.toml"
_VERSION = 4
# The store's place does not bear on the results.
_NOT_WRITTEN = ("store",)
_GROUPS = (
    CohortOptions,
    TrainingSettings,
    TuningOptions,
    ExternalTestOptions,
    ComputeOptions,
    ComparisonOptions,
)
_OPTIONS = {each.name: each.annotation for group in _GROUPS for each in option_parameters(group)}
_OPTIONS |= {"rule": RuleOption, "out": Annotated[Path, typer.Option()]}


def _load(context: typer.Context, path: Path | None) -> Path | None:
    """Make the file's values the command's defaults. Those of other commands are passed over."""
    if path:
        settings = read_settings(path)
        context.default_map = {key: _as_typed(path, key, value) for key, value in settings.items()}
    return path


Config = Annotated[
    Path | None,
    typer.Option(
        is_eager=True, callback=_load, help="A TOML file of options. Those given here win over it."
    ),
]


def read_settings(path: Path) -> dict[str, Any]:
    """The options in a TOML file, by their names with underscores. Values are not yet checked."""
    try:
        content = tomllib.loads(read_bytes(path, limits.TABLE_BYTES).decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise UfcmilError(f"{path}: is not UTF-8, which TOML must be. Save it as UTF-8.") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UfcmilError(
            f"{path}: not TOML ({error}). Write lines such as epochs = 20, and put text and "
            "paths in single quotes."
        ) from error
    version = content.pop("version", _VERSION)
    if type(version) is not int:
        raise UfcmilError(f"{path}: its version is not a whole number. Delete that line.")
    require_readable_version(path, "settings", version, _VERSION)
    settings = {key.replace("-", "_"): value for key, value in content.items()}
    if len(settings) < len(content):
        raise UfcmilError(
            f"{path}: a setting is given twice, once with - and once with _. Keep one."
        )
    return settings


def write_settings(folder: Path, settings: Mapping[str, Any], replace_all: bool = False) -> None:
    """Update the settings of the run's earlier steps, or `replace_all`. None removes one."""
    path = folder / SETTINGS_NAME
    merged = (read_settings(path) if path.exists() and not replace_all else {}) | dict(settings)
    kept = {k: v for k, v in merged.items() if v not in (None, "") and k not in _NOT_WRITTEN}
    if "encoder" in kept and _is_local(kept["encoder"], Path()):
        kept["encoder"] = Path(kept["encoder"])
    content = {"version": _VERSION} | {key: _as_stored(value) for key, value in kept.items()}
    write_text(path, tomli_w.dumps(content))


def write_calibration(folder: Path, alpha: float | None, rule: str) -> None:
    """Write a calibration's settings, with the α that the splits were made for."""
    path = folder / SETTINGS_NAME
    earlier = read_settings(path) if path.exists() else {}
    split_for = earlier.get("split_for_alpha", earlier.get("alpha", 0))
    same = split_for == (alpha or 0) or "split" in earlier
    write_settings(
        folder, {"alpha": alpha, "rule": rule, "split_for_alpha": None if same else split_for}
    )


def _as_stored(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_as_stored, value))
    if isinstance(value, Path):
        return str(value.absolute())
    return str(value) if isinstance(value, str) else value


def _as_typed(path: Path, key: str, value: Any) -> str | list[str]:
    """Check a setting, and spell it as on the command line. Paths count from the file's folder."""
    if key not in _OPTIONS:
        near = difflib.get_close_matches(key, _OPTIONS, 1)
        hint = f"Is it {near[0]}?" if near else "The keys are the options that --help lists."
        raise UfcmilError(f"{path}: there is no setting “{key}”. {hint}")
    kind, bounds = get_args(_OPTIONS[key])
    kinds, values = get_args(kind) or (kind,), value if isinstance(value, list) else [value]
    repeated = list[Path] in kinds
    is_path = repeated or Path in kinds
    allowed = str if is_path else (str, int, float)
    plain = values and all(isinstance(each, allowed) for each in values)
    if not plain or not (repeated or str in kinds or len(values) == 1):
        wanted = "a path in quotes" if is_path else "one value"
        raise UfcmilError(f"{path}: {key} takes {wanted}, not {value}. Correct it.")
    texts = list(map(str, values))
    if any(ord(letter) < 32 for text in texts for letter in text):
        raise UfcmilError(
            f"{path}: {key} holds a control character. Put paths with \\ in single quotes."
        )
    if is_path or (key == "encoder" and _is_local(texts[0], path.parent)):
        texts = [str(path.parent / _expand_home(text)) for text in texts]
    typed = texts if repeated else ",".join(texts)
    bounded: Any = Annotated[kind, Field(ge=bounds.min, le=bounds.max)]
    try:
        TypeAdapter(bounded).validate_python(typed)
    except ValidationError as error:
        raise UfcmilError(f"{path}: {key}: {error.errors()[0]['msg']}. Correct it.") from error
    return typed


def _expand_home(text: str) -> Path:
    return Path(text).expanduser() if Path(text).parts[:1] == ("~",) else Path(text)


def _is_local(encoder: str, folder: Path) -> bool:
    """Whether an encoder is named by the path of its weights."""
    return encoder.lower() not in ENCODERS and (folder / encoder).exists()
