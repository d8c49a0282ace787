"""A report's files."""

import re
from contextlib import suppress
from pathlib import Path

REPORT_NAME, FIGURES, TABLES = "report.html", "figures", "tables"
_OWN_FILE = re.compile(rf'data-file="((?:{FIGURES}|{TABLES})/[a-z0-9-]+\.(?:svg|csv))"')


def file_name(title: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", title.casefold()).strip("-")


def remove_report(folder: Path) -> None:
    """Remove a report, with the figures and tables that it names and no others."""
    with suppress(FileNotFoundError):
        for name in _OWN_FILE.findall((folder / REPORT_NAME).read_text("utf-8", "replace")):
            (folder / name).unlink(missing_ok=True)
        (folder / REPORT_NAME).unlink()
