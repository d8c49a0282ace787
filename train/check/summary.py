"""Formats a `CheckReport` as text for the terminal."""

from collections.abc import Iterator

from napari_ufcmil.base.errors import short_list

from ..evaluation.reports.tables import Cell, ReportTable
from .checks import CheckReport


def describe(report: CheckReport) -> str:
    classes = ", ".join(f"{count} “{name}”" for name, count in report.classes.items())
    parts = [
        f"{report.slides} slides of {report.patients} patients: {classes}.",
        "\n".join(_lists(report)),
        _splits(report),
        _cost(report),
        _messages("Warnings", report.warnings),
        _messages("To put right before a run", report.problems)
        or "Nothing found that would stop a run.",
    ]
    return "\n\n".join(filter(None, parts))


def _lists(report: CheckReport) -> Iterator[str]:
    """Yield the lists that are neither problems nor warnings."""
    conflicts = [f"{name} ({', '.join(own)})" for name, own in report.conflicting_patients.items()]
    lists = {
        "Files without an id, which are not used": report.files_without_ids,
        "Patients with more than one label, each kept in one split": conflicts,
    }
    for title, items in lists.items():
        yield f"{title}: {len(items)}: {short_list(items)}" if items else f"{title}: none"


def _splits(report: CheckReport) -> str:
    if not report.splits:
        return ""
    rows: list[list[Cell]] = [[name, *counts.values()] for name, counts in report.splits[0].items()]
    title = "Patients" + f" in the first of {len(report.splits)} folds" * (len(report.splits) > 1)
    smallest = f"α = {report.smallest_alpha:g} or more" if report.smallest_alpha else "no α"
    return (
        f"{ReportTable(title, ['split', *report.classes], rows).as_markdown()}\n"
        f"These splits support {smallest}; a run would use {report.alpha:g}."
    )


def _cost(report: CheckReport) -> str:
    if not report.patches or report.disk_bytes is None:
        return ""
    basis = f"from {report.sampled_slides} slides" if report.sampled_slides else "if all is tissue"
    size = report.disk_bytes
    disk = f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{max(1, size / 1e6):.0f} MB"
    times = {"encoding": report.encoding_seconds, "training": report.training_seconds}
    spent = ", ".join(f"{name} {_duration(each)}" for name, each in times.items() if each)
    return f"About {report.patches:,} patches ({basis}) and {disk} of features." + (
        f"\nRoughly, on this machine and with nothing stored yet: {spent}." if spent else ""
    )


def _duration(seconds: float) -> str:
    return f"{seconds / 3600:.1f} h" if seconds >= 5400 else f"{max(1, seconds / 60):.0f} min"


def _messages(title: str, messages: list[str]) -> str:
    return "\n- ".join([f"{title}:", *messages]) if messages else ""
