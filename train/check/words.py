"""A check's findings as text."""

from collections.abc import Iterator

from napari_ufcmil.base.errors import some_of

from ..evaluation.reports.tables import Cell, Table
from .findings import Checked


def describe(found: Checked) -> str:
    classes = ", ".join(f"{count} “{name}”" for name, count in found.classes.items())
    parts = [
        f"{found.slides} slides of {found.patients} patients: {classes}.",
        "\n".join(_lists(found)),
        _splits(found),
        _cost(found),
        _messages("Warnings", found.warnings),
        _messages("To put right before a run", found.problems)
        or "Nothing found that would stop a run.",
    ]
    return "\n\n".join(filter(None, parts))


def _lists(found: Checked) -> Iterator[str]:
    """The findings that are neither problems nor warnings."""
    conflicts = [f"{name} ({', '.join(own)})" for name, own in found.conflicting_patients.items()]
    lists = {
        "Files without an id, which are not used": found.files_without_ids,
        "Patients with more than one label, each kept in one split": conflicts,
    }
    for title, items in lists.items():
        yield f"{title}: {len(items)}: {some_of(items)}" if items else f"{title}: none"


def _splits(found: Checked) -> str:
    if not found.splits:
        return ""
    rows: list[list[Cell]] = [[name, *counts.values()] for name, counts in found.splits[0].items()]
    title = "Patients" + f" in the first of {len(found.splits)} folds" * (len(found.splits) > 1)
    smallest = f"α = {found.smallest_alpha:g} or more" if found.smallest_alpha else "no α"
    return (
        f"{Table(title, ['split', *found.classes], rows).as_markdown()}\n"
        f"These splits support {smallest}; a run would use {found.alpha:g}."
    )


def _cost(found: Checked) -> str:
    if not found.patches or found.disk_bytes is None:
        return ""
    basis = f"from {found.sampled_slides} slides" if found.sampled_slides else "if all is tissue"
    size = found.disk_bytes
    disk = f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{max(1, size / 1e6):.0f} MB"
    times = {"encoding": found.encoding_seconds, "training": found.training_seconds}
    spent = ", ".join(f"{name} {_duration(each)}" for name, each in times.items() if each)
    return f"About {found.patches:,} patches ({basis}) and {disk} of features." + (
        f"\nRoughly, on this machine and with nothing stored yet: {spent}." if spent else ""
    )


def _duration(seconds: float) -> str:
    return f"{seconds / 3600:.1f} h" if seconds >= 5400 else f"{max(1, seconds / 60):.0f} min"


def _messages(title: str, messages: list[str]) -> str:
    return "\n- ".join([f"{title}:", *messages]) if messages else ""
