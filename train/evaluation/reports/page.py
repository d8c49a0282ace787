"""One HTML file that needs no other, from sections of text, tables and figures."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from napari_ufcmil.base.files import write_text
from napari_ufcmil.reports.templates import templates_in

from .names import FIGURES, REPORT_NAME, TABLES, file_name, remove_report
from .tables import Table


class Plot(NamedTuple):
    title: str
    svg: str
    note: str = ""


class Thumbnail(NamedTuple):
    """A picture with its caption. Without a picture, the caption says why there is none."""

    caption: str
    jpeg: bytes | None


@dataclass(frozen=True)
class Section:
    title: str
    texts: Sequence[str] = ()
    tables: Sequence[Table] = ()
    plots: Sequence[Plot] = ()
    thumbnails: Sequence[Thumbnail] = ()


def write_report(
    folder: Path, title: str, warnings: Sequence[str], sections: Sequence[Section]
) -> None:
    remove_report(folder)
    for section in sections:
        for table in section.tables:
            table.save(folder / _file_of(table))
        for plot in section.plots:
            write_text(folder / _file_of(plot), plot.svg)
    write_page(folder / REPORT_NAME, title, warnings, sections)


def write_page(
    path: Path, title: str, warnings: Sequence[str], sections: Sequence[Section]
) -> None:
    templates = templates_in(Path(__file__).parent)
    templates.filters |= {"file": _file_of, "anchor": file_name, "base64": _base64}
    page = templates.get_template("page.html.jinja")
    write_text(path, page.render(title=title, warnings=warnings, sections=sections))


def _file_of(item: Table | Plot) -> str:
    name = file_name(item.title)
    return f"{TABLES}/{name}.csv" if isinstance(item, Table) else f"{FIGURES}/{name}.svg"


def _base64(content: str | bytes) -> str:
    data = content.encode("utf-8", "replace") if isinstance(content, str) else content
    return base64.b64encode(data).decode()
