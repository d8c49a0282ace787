"""Resolves the value of `--encoder` to an `EncoderSpec` with its exact weights."""

import json
import logging
from dataclasses import replace
from pathlib import Path

from ...base.errors import EncoderError
from ...base.settings import SMALL_NET, EncoderSpec
from . import hub
from .catalogue import ENCODERS, NEEDING_OWN_CODE, hub_id_of, known_encoder, licence_note
from .timm_config import from_config, from_registry
from .weights import WEIGHTS_SUFFIXES, download_weights, remember_weights, weights_at
from .weights_check import check_weights

_log = logging.getLogger("ufcmil")


def resolve_encoder(name: str, weights_file: Path | None = None, made_by: str = "") -> EncoderSpec:
    """Pin an encoder to its exact weights, download them if necessary, and log its licence.

    `name` is as for `describe_encoder`. `made_by` is the encoder that a model's imported features
    name, if this one is to reproduce them.
    """
    spec, local = describe_encoder(name)
    listed = spec.name in ENCODERS and spec == ENCODERS[spec.name]
    if listed and hub_id_of(made_by) not in (None, spec.repository):
        raise EncoderError(
            f"The features were made by the encoder {made_by}, not {spec.name}. "
            "Correct --encoder, or leave it out."
        )
    if given := weights_file or local:
        path, revision = weights_at(given), None
    elif spec.repository:
        path = download_weights(spec.repository)
        revision = path.parent.name
    else:
        raise EncoderError(f"timm has no weights for {name}. Pass some with --encoder-weights.")
    sha256 = remember_weights(path)
    spec = check_weights(spec, path, from_config=not listed and ("/" in name or local is not None))
    _log.info(licence_note(spec))
    return replace(spec, revision=revision, weights_sha256=sha256)


def describe_encoder(name: str) -> tuple[EncoderSpec, Path | None]:
    """Return an encoder's description without weights, and their path if `name` is local.

    `name` is a catalogue name, a timm model name, a hub id, or a local weights file or folder with
    timm's config.json.
    """
    if name.lower() == SMALL_NET:
        raise EncoderError(
            f"The encoder {SMALL_NET} has no weights until it is tuned. Use `ufcmil-train run "
            "--tune`, or choose another --encoder."
        )
    local = Path(name)
    repository = name.removeprefix("hf-hub:").removeprefix("hf_hub:")
    if listed := known_encoder(repository):
        return listed, None
    if local.exists():
        folder = local if local.is_dir() else local.parent
        spec = _catalogue_entry_for(folder) or from_config(
            folder / "config.json", local.resolve().name, None
        )
        return spec, local
    if local.suffix in WEIGHTS_SUFFIXES or local.is_absolute():
        raise EncoderError(f"{local}: there is no such weights file. Check the path.")
    if repository.lower() in (each.lower() for pair in NEEDING_OWN_CODE.items() for each in pair):
        raise EncoderError(
            f"The encoder {name} needs its authors' own code, and timm cannot build it. Extract "
            "its features with TRIDENT, give them with --features, and leave out --encoder."
        )
    if "/" in repository:
        return from_config(hub.fetch(repository, ["config.json"]), repository, repository), None
    return from_registry(name), None


def _catalogue_entry_for(folder: Path) -> EncoderSpec | None:
    """Return the catalogue's entry for a folder that is named after its hub repository."""
    folder = folder.resolve()
    in_hub_cache = folder.parent.name == "snapshots"
    name = folder.parents[1].name.rpartition("--")[2] if in_hub_cache else folder.name
    try:
        architecture = json.loads((folder / "config.json").read_bytes()).get("architecture")
    except (OSError, ValueError, AttributeError):
        architecture = None
    for spec in ENCODERS.values():
        same_name = str(spec.repository).lower().endswith(f"/{name.lower()}")
        if same_name and architecture in (None, spec.architecture):
            _log.info(f"{folder}: is taken by its name as a copy of the encoder {spec.name}.")
            return spec
    return None
