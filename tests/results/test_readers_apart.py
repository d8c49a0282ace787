"""Several readers and windows on one folder, as real processes: nobody's work is lost."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from support import review_of, slide_pixels, write_tiff

from napari_ufcmil.reviews.history import describe_edit
from napari_ufcmil.reviews.review_file import ReviewFile, login_name

WINDOW = """
import sys
from dataclasses import replace
from pathlib import Path
from napari_ufcmil.reviews.review_file import ReviewFile
slide, reader, window, edits = sys.argv[1:]
file = ReviewFile(Path(slide), reader)
print("ready", flush=True)
input()
for n in range(int(edits)):
    file.update(lambda review: replace(review, rulers=(*review.rulers, (int(window), n, 0, 0))))
    print(n, flush=True)
"""


@pytest.fixture
def slide(tmp_path, monkeypatch):
    monkeypatch.setenv("UFCMIL_DATA", str(tmp_path / "data"))
    (tmp_path / "slides").mkdir()
    return write_tiff(tmp_path / "slides" / "a.tiff", slide_pixels())


def saying(**said):
    return lambda review: replace(review, **said)


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_three_windows_of_two_readers_lose_no_edit_though_one_is_killed(slide):
    plan = [("Ana", 100), ("Ana", 10**6), ("Bo", 100)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    windows = [
        subprocess.Popen([sys.executable, "-c", WINDOW, slide, reader, str(n), str(edits)], **pipes)
        for n, (reader, edits) in enumerate(plan)
    ]
    assert [window.stdout.readline() for window in windows] == ["ready\n"] * 3
    for window in windows:
        print(file=window.stdin, flush=True)
    confirmed = [windows[1].stdout.readline() for _ in range(50)]
    windows[1].kill()
    confirmed += windows[1].communicate()[0].split()
    assert [len(windows[n].communicate()[0].split()) for n in (0, 2)] == [100, 100]

    ana, bo = (review_of(slide, name).review for name in ("Ana", "Bo"))
    saved = [
        [ruler[1] for ruler in (*ana.rulers, *bo.rulers) if ruler[0] == window]
        for window in range(3)
    ]
    assert saved[0] == saved[2] == list(range(100))
    assert saved[1][: len(confirmed)] == list(map(int, confirmed))
    assert (len(bo.rulers), len(ana.history)) == (100, len(ana.rulers))


def test_a_visit_writes_nothing_and_an_edit_only_her_own_review(slide):
    review_of(slide, "Ana").update(saying(verdict="tumour"))
    before = files_in(slide.parent)
    visitor = review_of(slide, "Bo")
    visitor.note_sighting()
    assert files_in(slide.parent) == before
    visitor.update(saying(verdict="normal"))
    ReviewFile(slide, "Bo", consensus=True).update(saying(verdict="tumour"))
    assert files_in(slide.parent).items() > before.items()
    others = review_of(slide, "Ana").others.found
    assert [(read.title, read.review.verdict) for read in others] == [
        ("Bo", "normal"),
        ("(consensus)", "tumour"),
    ]


def test_the_history_says_who_changed_what_and_takes_typing_as_one_edit(slide):
    file = review_of(slide, "Ana")
    for said in ({"verdict": "normal"}, {"note": "f"}, {"note": "focus"}, {"verdict": "tumour"}):
        file.update(saying(**said))
    file.update(saying(note=""))
    history = review_of(slide, "Ana").review.history
    assert list(map(describe_edit, history)) == [
        "diagnosis: normal",
        "note: focus",
        "diagnosis: “normal” changed to “tumour”",
        "note removed: focus",
    ]
    assert {(edit.by, edit.account) for edit in history} == {("Ana", login_name())}
    assert [edit.at for edit in history] == sorted(edit.at for edit in history)


def test_a_colleagues_damaged_review_is_named_and_hides_no_other(slide):
    for name in ("Ana", "Bo", "Cy"):
        (file := review_of(slide, name)).update(saying(note=name))
    file.path.write_text("{")
    others = review_of(slide, "Ana").others
    assert [read.review.note for read in others.found] == ["Bo"]
    assert others.problems[0].startswith(str(file.path))


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such modes")
def test_the_folder_of_reviews_is_open_to_all_who_may_write_beside_the_slides(slide):
    slide.parent.chmod(0o777)
    (file := review_of(slide)).update(saying(note="first"))
    assert file.path.parent.stat().st_mode & 0o777 == 0o777


def test_a_review_that_went_two_ways_keeps_both(slide, tmp_path, monkeypatch):
    (laptop := review_of(slide)).update(saying(note="at first"))
    slide.parent.rename(tmp_path / "away")
    laptop.update(saying(unsure=True))
    (tmp_path / "away").rename(slide.parent)
    with monkeypatch.context() as desktop:
        desktop.setenv("UFCMIL_DATA", str(tmp_path / "desktop"))
        review_of(slide).update(saying(note="on the desktop"))
    again = review_of(slide)
    assert again.review.note == "on the desktop"
    assert json.loads(again.forked.read_text())["review"]["unsure"]


def test_a_released_review_is_listed_with_the_others_and_never_rewritten(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "formats/v1/reviewed", tmp_path / "old")
    before = files_in(folder)
    review_of(folder / "slide.png", "Ana").update(saying(verdict="normal"))
    others = review_of(folder / "slide.png", "Bo").others.found
    assert [(read.title, read.review.verdict, read.review.blind) for read in others] == [
        ("(unnamed)", "tumour", False),
        ("Ana", "normal", True),
    ]
    assert files_in(folder).items() > before.items()
