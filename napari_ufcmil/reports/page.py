"""A document of headings, text, tables and pictures, as HTML or as PDF. All text stays text."""

import base64
import io
import json
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
import typst
from PIL import Image

from ..base.errors import UfcmilError
from ..base.files import write_bytes, write_text
from .fonts import fonts, without_font
from .templates import templates_in

_HERE = Path(__file__).parent
_ACROSS = 4  # pictures
_NO_FONT = (
    "Letters for which this computer has no font are given by their Unicode numbers, as [U+…]. "
    "The report in HTML has the letters themselves."
)


@dataclass(frozen=True)
class Block:
    """A part of a page. `strong` words come first, and a table's first row heads it."""

    kind: Literal["heading", "lead", "banner", "text", "warning", "fine", "table", "pictures"]
    text: str = ""
    strong: str = ""
    colours: tuple[str, str] = ("#ffffff", "black")
    rows: Sequence[Sequence[str]] = ()


@dataclass
class Page:
    title: str
    corner: str
    blocks: list[Block] = field(default_factory=list)
    jpegs: list[bytes] = field(default_factory=list)

    def add_pictures(self, pictures: Sequence[tuple[np.ndarray, str]]) -> None:
        """Add pictures with their captions. Each row of the block names one, and its caption."""
        rows = [(f"{len(self.jpegs) + n}.jpg", text) for n, (_, text) in enumerate(pictures)]
        self.jpegs += (as_jpeg(pixels) for pixels, _ in pictures)
        self.blocks += [Block("pictures", rows=rows)] * bool(rows)

    def write(self, path: Path) -> None:
        """Write a PDF if the name ends so, and else HTML that needs no other file."""
        files = {f"{n}.jpg": jpeg for n, jpeg in enumerate(self.jpegs)}
        blocks = [*map(asdict, self.blocks)]
        content = {"title": self.title, "corner": self.corner, "blocks": blocks, "across": _ACROSS}
        if path.suffix.lower() != ".pdf":
            addresses = {name: as_address(jpeg) for name, jpeg in files.items()}
            template = templates_in(_HERE).get_template("page.html.jinja")
            write_text(path, template.render(content, addresses=addresses))
            return
        missing = without_font(json.dumps(content, ensure_ascii=False))
        if missing:
            blocks.append(asdict(Block("fine", _NO_FONT)))
        data = re.sub("[\ud800-\udfff]", "?", json.dumps(content, ensure_ascii=False))
        inputs = {
            "page": data.translate({ord(each): f"[U+{ord(each):04X}]" for each in missing}),
            **{name: json.dumps(list(jpeg)) for name, jpeg in files.items()},
        }
        try:
            pdf = typst.compile(_HERE / "page.typ", font_paths=fonts(), sys_inputs=inputs)
        except typst.TypstError as error:
            raise UfcmilError(f"{path}: cannot be set ({error}). Export it as HTML.") from error
        write_bytes(path, pdf)


def as_jpeg(pixels: np.ndarray) -> bytes:
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "JPEG", quality=82)
    return buffer.getvalue()


def as_address(jpeg: bytes) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"
