"""The files and folders that a scanner keeps beside a slide's main file."""

from contextlib import suppress
from pathlib import Path

from .dzi_file import DZI_SUFFIX, tile_folder


def parts_beside(path: Path) -> list[Path]:
    """The other files that hold part of a MIRAX, VSI or Hamamatsu VMS scan."""
    suffix = path.suffix.lower()
    if suffix == ".mrxs":
        return sorted(part for part in path.with_suffix("").glob("*") if part.is_file())
    if suffix == ".vsi":
        return vsi_stacks(path)
    if suffix in (".vms", ".vmu") and path.is_file():
        values = (line.partition("=")[2] for line in path.read_text("latin-1").splitlines())
        named = {value.strip() for value in values}
        return sorted(part for part in path.parent.iterdir() if part.name in named)
    return []


def companions_of(path: Path) -> list[Path]:
    """What lies beside a slide and belongs to it, and so is no slide of its own."""
    suffix = path.suffix.lower()
    with suppress(OSError):
        if suffix == ".mrxs" and (path.with_suffix("") / "Slidedat.ini").is_file():
            return [path.with_suffix("")]
        if suffix in (".vms", ".vmu"):
            return [part for part in parts_beside(path) if part != path]
    folders = {".vsi": vsi_folder(path).name, DZI_SUFFIX: tile_folder(path).name}
    folders[".oif"] = f"{path.name}.files"
    return [path.with_name(folders[suffix])] if suffix in folders else []


def vsi_folder(path: Path) -> Path:
    return path.with_name(f"_{path.stem}_")


def vsi_stacks(path: Path) -> list[Path]:
    """The pyramids of a VSI slide: its scans, its overview and its label."""
    return sorted(vsi_folder(path).glob("stack*/frame_*.ets"))
