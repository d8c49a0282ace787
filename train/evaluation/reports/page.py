"""Writing a self-contained HTML page from sections of text, tables and plots."""

import base64
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from napari_ufcmil.base.files import write_text
from napari_ufcmil.reports.templates import templates_in

from .tables import ReportTable

REPORT_NAME = "report.html"
_OWN_FILE = re.compile(r'data-file="((?:figures|tables)/[a-z0-9-]+\.(?:svg|csv))"')


class Plot(NamedTuple):
    title: str
    svg: str
    note: str = ""


class Thumbnail(NamedTuple):
    """A picture with its caption. Without a picture, the caption says why there is none."""

    caption: str
    jpeg: bytes | None


@dataclass(frozen=True)
class ReportSection:
    title: str
    texts: Sequence[str] = ()
    tables: Sequence[ReportTable] = ()
    plots: Sequence[Plot] = ()
    thumbnails: Sequence[Thumbnail] = ()


def write_report(
    folder: Path, title: str, warnings: Sequence[str], sections: Sequence[ReportSection]
) -> None:
    """Write report.html, with each table also as CSV and each plot as SVG."""
    remove_report(folder)
    for section in sections:
        for table in section.tables:
            table.save(folder / _file_of(table))
        for plot in section.plots:
            write_text(folder / _file_of(plot), plot.svg)
    write_page(folder / REPORT_NAME, title, warnings, sections)


def write_page(
    path: Path, title: str, warnings: Sequence[str], sections: Sequence[ReportSection]
) -> None:
    templates = templates_in(Path(__file__).parent)
    templates.filters |= {"file": _file_of, "anchor": _slug, "base64": _base64}
    page = templates.get_template("page.html.jinja")
    write_text(path, page.render(title=title, warnings=warnings, sections=sections))


def remove_report(folder: Path) -> None:
    """Remove a report, with the figures and tables that it names and no others."""
    with suppress(FileNotFoundError):
        for name in _OWN_FILE.findall((folder / REPORT_NAME).read_text("utf-8", "replace")):
            (folder / name).unlink(missing_ok=True)
        (folder / REPORT_NAME).unlink()


def _slug(title: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", title.casefold()).strip("-")


def _file_of(item: ReportTable | Plot) -> str:
    name = _slug(item.title)
    return f"tables/{name}.csv" if isinstance(item, ReportTable) else f"figures/{name}.svg"


def _base64(content: str | bytes) -> str:
    data = content.encode("utf-8", "replace") if isinstance(content, str) else content
    return base64.b64encode(data).decode()
