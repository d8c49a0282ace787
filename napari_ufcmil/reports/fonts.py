"""The fonts of a PDF: FiraGO, which covers most alphabets, and the computer's own for the rest."""

import io
import unicodedata
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import pymupdf_fonts
from fontTools.ttLib import TTFont
from PIL import ImageFont

if TYPE_CHECKING:
    import typst


@cache
def _folder() -> TemporaryDirectory[str]:
    """Typst reads fonts only from files. They are deleted when the program ends."""
    folder = TemporaryDirectory()
    for name in ("figo", "figbo"):
        Path(folder.name, f"{name}.ttf").write_bytes(pymupdf_fonts.myfont(name))
    return folder


@cache
def picture_font(size_px: int) -> ImageFont.FreeTypeFont:
    """The bold font for text on pictures. Pillow's own has no µ."""
    return ImageFont.truetype(io.BytesIO(pymupdf_fonts.myfont("figbo")), size_px)


@cache
def fonts() -> "typst.Fonts":
    import typst  # here, so that only a PDF needs it

    return typst.Fonts(font_paths=[_folder().name])


def without_font(letters: Iterable[str]) -> set[str]:
    """Return the letters that no font has. Spaces and control characters need none."""
    missing = {each for each in set(letters) if unicodedata.category(each)[0] not in "CZ"}
    for font in sorted(fonts().fonts(), key=lambda font: font.family != "FiraGO"):
        if missing and font.path:
            with TTFont(font.path, fontNumber=font.index, lazy=True) as opened:
                known = opened.getBestCmap() or {}
            missing = {each for each in missing if ord(each) not in known}
    return missing
