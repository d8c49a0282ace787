"""A PDF keeps its letters whole and legible, however long it is."""

import numpy as np
import pytest
import typst
from pypdf import PdfReader

from napari_ufcmil.reports import fonts
from napari_ufcmil.reports.page import Block, Page

MARKUP = '#read("/a") <b>$x$ *y*'


@pytest.fixture
def no_system_fonts(monkeypatch):
    own = typst.Fonts(include_system_fonts=False, font_paths=[fonts._folder().name])
    monkeypatch.setattr(fonts, "fonts", lambda: own)
    monkeypatch.setattr("napari_ufcmil.reports.page.fonts", lambda: own)


def written(page, folder):
    """Each sheet's text, and the sizes in points of all letters."""
    page.write(folder / "a.pdf")
    sizes = set()

    def note(text, matrix, _, __, size):
        sizes.update([size * abs(matrix[0])] if text.strip() else [])

    return [e.extract_text(visitor_text=note) for e in PdfReader(folder / "a.pdf").pages], sizes


def test_a_long_report_runs_over_pages_in_legible_letters(tmp_path):
    rows = [["slide", "note", "id"], *([f"slide-{n}.", MARKUP, "x" * 200] for n in range(80))]
    page = Page("Case 7", [Block("table", rows=rows), Block("text", MARKUP * 50)])
    page.add_pictures([(np.zeros((90, 20, 3), np.uint8), "picture")] * 9)
    sheets, sizes = written(page, tmp_path)
    assert len(sheets) > 2
    assert min(sizes) >= 7
    assert all(f"slide-{n}." in "".join(sheets) for n in range(80))
    assert MARKUP in sheets[0]
    assert "note" in sheets[1]
    for number, sheet in enumerate(sheets, 1):
        assert "Case 7" in sheet
        assert f"Page {number} of {len(sheets)}" in sheet


def test_no_line_ends_inside_a_size(tmp_path):
    text = " ".join(f"{'i' * (n % 7)} 10.35 mm and 204 µm" for n in range(150))
    (sheet,), _ = written(Page("Case", [Block("text", text)]), tmp_path)
    lines = [each.replace(" ", "") for each in sheet.splitlines()]
    assert len(lines) > 15
    assert [sum(e.count(size) for e in lines) for size in ("10.35mm", "204µm")] == [150, 150]


@pytest.mark.parametrize("name", ["สมชาย", "Ελένη", "Müller", "Иванов", "გიორგი", "כהן", "कमल"])
def test_alphabets_print_on_a_computer_without_fonts(tmp_path, no_system_fonts, name):
    (sheet,), _ = written(Page("Case", [Block("text", name)]), tmp_path)
    assert set(name) <= set(sheet)
    assert "U+" not in sheet
    used = PdfReader(tmp_path / "a.pdf").pages[0]["/Resources"]["/Font"].values()
    assert all("FiraGO" in each.get_object()["/BaseFont"] for each in used)


def test_a_letter_that_no_font_has_is_given_by_its_number(tmp_path, no_system_fonts):
    (sheet,), _ = written(Page("Case", [Block("text", "Dr 王\tsaw\nit")]), tmp_path)
    assert "Dr [U+738B]" in sheet
    assert "has no font" in sheet
