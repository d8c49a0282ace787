"""Reviews: saved at once, never lost, never on another slide."""

import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from shapely import box
from support import review_of, slide_pixels, write_tiff

from napari_ufcmil.base.errors import UfcmilError
from napari_ufcmil.results.regions import Region
from napari_ufcmil.reviews.review import Review
from napari_ufcmil.reviews.review_folder import read_review
from napari_ufcmil.reviews.strokes import Kind, Stroke

REGION = Region(box(0, 0, 32, 32), "flagged")


@pytest.fixture
def slide(tmp_path, monkeypatch):
    monkeypatch.setenv("UFCMIL_DATA", str(tmp_path / "data"))
    (tmp_path / "slides").mkdir()
    return write_tiff(tmp_path / "slides" / "a[1].tiff", slide_pixels())


def noting(text):
    return lambda review: replace(review, note=text)


def test_a_review_moves_through_its_states(slide):
    file = review_of(slide)
    assert (file.review.state, file.path) == ("not reviewed", None)
    file.update(lambda review: review.deciding(REGION.wkt, False))
    assert review_of(slide).review.decision(REGION) == "rejected"
    assert review_of(slide).review.state == "started"
    file.update(lambda review: replace(review.deciding(REGION.wkt, None), unsure=True))
    assert (review_of(slide).review.state, file.review.regions) == ("reviewed", {})
    assert (file.path.parent, file.elsewhere) == (slide.with_name("ufcmil-reviews"), False)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.text(st.characters()))
def test_any_note_comes_back_as_typed(tmp_path_factory, note):
    slide = tmp_path_factory.getbasetemp() / "noted.svs"
    slide.write_bytes(b"any content")
    review_of(slide).update(noting(note))
    assert review_of(slide).review.note == note


def test_a_kill_in_mid_save_loses_nothing_that_was_saved(slide):
    script = """
import itertools, sys
from dataclasses import replace
from pathlib import Path
from napari_ufcmil.reviews.review_file import ReviewFile, login_name
file = ReviewFile(Path(sys.argv[1]), login_name())
for number in itertools.count():
    file.update(lambda review: replace(review, note=str(number), patient="x" * 10**6))
    print(number, flush=True)
"""
    with subprocess.Popen([sys.executable, "-c", script, slide], stdout=subprocess.PIPE) as process:
        last = [int(process.stdout.readline()) for _ in range(10)][-1]
        process.kill()
    assert int(review_of(slide).review.note) >= last


def test_two_windows_keep_each_others_changes(slide):
    one, other = review_of(slide), review_of(slide)
    one.update(noting("from one"))
    other.update(lambda review: review.deciding(REGION.wkt, True))
    review = review_of(slide).review
    assert (review.note, review.decision(REGION)) == ("from one", "confirmed")


def test_a_folder_that_cannot_be_written_sends_the_review_elsewhere_and_back(slide, tmp_path):
    obstacle = slide.with_name("ufcmil-reviews")
    obstacle.touch()
    file = review_of(slide)
    file.update(noting("kept"))
    assert file.elsewhere
    assert file.path.is_relative_to(tmp_path / "data")
    obstacle.unlink()
    file = review_of(slide)
    file.update(lambda review: replace(review, unsure=True))
    again = review_of(slide)
    assert (again.elsewhere, again.review.note, again.review.unsure) == (False, "kept", True)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows ignores a folder's read-only mark")
def test_a_read_only_folder_stays_untouched_even_for_root(slide):
    slide.parent.chmod(0o555)
    file = review_of(slide)
    file.update(noting("kept"))
    assert (file.elsewhere, list(slide.parent.iterdir())) == (True, [slide])


def test_what_could_not_be_saved_is_saved_with_the_next_change(slide, tmp_path):
    obstacles = (slide.with_name("ufcmil-reviews"), tmp_path / "data")
    for obstacle in obstacles:
        obstacle.touch()
    file = review_of(slide)
    with pytest.raises(UfcmilError, match="cannot be written"):
        file.update(noting("precious"))
    assert (file.unsaved, file.review.note) == (True, "precious")
    obstacles[0].unlink()
    file.update(lambda review: replace(review, unsure=True))
    assert (file.unsaved, review_of(slide).review.note) == (False, "precious")


def test_an_edit_while_the_folder_is_away_keeps_all_that_came_before(slide, tmp_path):
    file = review_of(slide)
    file.update(noting("before"))
    slide.parent.rename(tmp_path / "away")
    file.update(lambda review: review.deciding(REGION.wkt, True))
    assert (file.elsewhere, slide.parent.exists()) == (True, False)
    (tmp_path / "away").rename(slide.parent)
    review = review_of(slide).review
    assert (review.note, review.decision(REGION)) == ("before", "confirmed")


def test_a_review_follows_a_renamed_slide_but_not_a_copy_or_a_replacement(slide):
    first = review_of(slide)
    first.update(noting("of the first scan"))
    copy = slide.with_name("copy.tiff")
    copy.write_bytes(slide.read_bytes())
    assert review_of(copy).review == Review()
    slide.unlink()
    assert review_of(copy).review.note == "of the first scan"
    second = review_of(write_tiff(slide, slide_pixels(seed=1)))
    assert (second.review, second.of_replaced_slide) == (Review(), first.path)
    second.update(noting("of the second scan"))
    assert read_review(first.path).note == "of the first scan"


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda content: "{", "damaged"),
        (lambda content: "[]", "damaged"),
        (lambda content: json.dumps(content | {"version": 4}), "Upgrade"),
        (lambda content: json.dumps(content | {"review": {"note": 3}}), "damaged"),
        (lambda content: json.dumps(content | {"review": {"notes": "typo"}}), "damaged"),
        (lambda content: json.dumps(content | {"review": {"regions": {"?": True}}}), "damaged"),
        (lambda c: json.dumps(c | {"review": {"regions": {"POINT (1 1)": True}}}), "no area"),
        (lambda c: json.dumps(c | {"review": {"rulers": [[0, 0, 1, float("nan")]]}}), "damaged"),
        (lambda content: json.dumps(content | {"review": {"mpp": 500}}), "scale"),
    ],
)
def test_an_unreadable_review_is_named_and_never_overwritten(slide, damage, cause):
    file = review_of(slide)
    file.update(noting("first"))
    file.path.write_text(text := damage(json.loads(file.path.read_text())))
    for attempt in (lambda: review_of(slide), lambda: file.update(noting("second"))):
        with pytest.raises(UfcmilError, match=cause) as caught:
            attempt()
        assert str(caught.value).startswith(str(file.path))
    assert file.path.read_text() == text


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        ({"verdict": "Tumor"}, "“Tumor” is not one of its choices: normal, tumour"),
        ({"verdict": ""}, "not one of its choices"),
        ({"unsure": True}, "both a verdict and"),
        ({"classes": {"names": ["tumour"]}}, "it is damaged"),
    ],
)
def test_an_edited_verdict_must_be_one_of_the_choices(tmp_path, edit, cause):
    review = {"verdict": "tumour", "classes": {"names": ["normal", "tumour"], "negative": 0}}
    path = tmp_path / "a.json"
    path.write_text(json.dumps({"kind": "review", "version": 1, "review": review | edit}))
    with pytest.raises(UfcmilError, match=f"a.json: this review cannot be read .*{cause}"):
        read_review(path)


def test_a_review_whose_size_cannot_be_asked_is_reported_in_words(tmp_path, monkeypatch):
    def away(path):
        raise OSError(5, "Input/output error")

    monkeypatch.setattr("napari_ufcmil.base.files.size_if_present", away)
    with pytest.raises(UfcmilError, match=r"a\.json: this review cannot be read \(Input/output"):
        read_review(tmp_path / "a.json")


def test_each_reader_has_a_review_of_her_own_whatever_her_name(slide):
    names = ("../Ana", "Bo <b>", "美")
    for name in names:
        review_of(slide, name).update(noting(name))
    assert [review_of(slide, name).review.note for name in (*names, " bo  <B>")] == [
        *names,
        names[1],
    ]
    assert len(list(slide.with_name("ufcmil-reviews").iterdir())) == 3


def test_windows_that_save_at_once_lose_no_stroke(slide):
    def draw(window):
        file = review_of(slide)
        for n in range(25):
            stroke = Stroke.around(Kind.LESION, box(window, n, window + 1, n + 1))
            file.update(lambda review, stroke=stroke: review.drawing([stroke]))

    with ThreadPoolExecutor() as pool:
        list(pool.map(draw, range(4)))
    assert len(review_of(slide).review.strokes) == 100


def test_a_read_is_blind_until_an_answer_has_been_shown_even_on_another_day(slide):
    review_of(slide).update(lambda review: replace(review, verdict="normal"))
    review_of(slide).note_sighting()
    review_of(slide).update(noting("afterwards"))
    assert review_of(slide).review.blind
    review_of(slide).update(lambda review: replace(review, verdict="tumour"))
    review = review_of(slide).review
    assert (review.blind, review.blind_answer) == (False, "normal")


def test_the_empty_lock_of_a_killed_window_is_not_waited_for(slide, monkeypatch):
    (file := review_of(slide)).update(noting("before"))
    (lock := file.path.with_name(f".{file.path.name}.lock")).touch()
    os.utime(lock, (1, 1))

    def sleep(seconds, really=time.sleep):
        # Other threads, such as the watcher of stalled reads, outlive this test.
        assert threading.current_thread() is not threading.main_thread(), "it waited"
        really(seconds)

    monkeypatch.setattr(time, "sleep", sleep)
    file.update(noting("after"))
    assert review_of(slide).review.note == "after"
