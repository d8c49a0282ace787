"""Several readers, windows and computers on one folder: nobody's work is lost."""

import random
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from support import CLASSES, review_of, slide_pixels, write_tiff

from napari_ufcmil.reviews.merging import EventMerger
from napari_ufcmil.reviews.storage import log as log_module

WINDOW = """
import sys
from dataclasses import replace
from pathlib import Path
from napari_ufcmil.reviews.storage.log import ReviewLog
from napari_ufcmil.reviews.storage.store import ReviewStore
slide, reader, window, edits = sys.argv[1:]
log = ReviewLog(store := ReviewStore(), Path(slide), reader)
print("ready", flush=True)
input()
for n in range(int(edits)):
    log.update(lambda review: replace(review, rulers=(*review.rulers, (int(window), n, 0, 0))))
    store.saver.flush()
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


def test_a_visit_writes_nothing_and_an_edit_only_the_readers_review(slide):
    review_of(slide, "Ana").update(saying(verdict="tumour"))
    before = files_in(slide.parent)
    visitor = review_of(slide, "Bo")
    visitor.note_sighting()
    assert files_in(slide.parent) == before
    visitor.update(saying(verdict="normal"))
    review_of(slide, "Bo", consensus=True).update(saying(verdict="tumour"))
    assert files_in(slide.parent).items() > before.items()
    others = review_of(slide, "Ana").others
    assert [(read.title, read.review.verdict) for read in others] == [
        ("Bo", "normal"),
        ("(consensus)", "tumour"),
    ]


def test_a_colleagues_damaged_review_is_named_and_hides_no_other(slide):
    review_of(slide, "Cy").update(saying(note="Cy"))
    (damaged,) = slide.parent.glob("*/*.jsonl")
    damaged.write_text("{")
    review_of(slide, "Bo").update(saying(note="Bo"))
    log = review_of(slide, "Ana")
    assert [read.review.note for read in log.others] == ["Bo"]
    assert log.others_problems[0].startswith(str(damaged))


@pytest.mark.parametrize("consensus", [False, True])
@pytest.mark.parametrize("answers", [("normal", "tumour"), ("tumour", "normal")])
def test_two_diagnoses_that_were_given_apart_both_stay_until_one_is_kept(slide, answers, consensus):
    windows = [review_of(slide, "Ana", consensus) for _ in answers]
    for window, answer in zip(windows, answers, strict=True):
        window.update(saying(verdict=answer, classes=CLASSES, note=f"looks {answer}"))
    log = review_of(slide, "Ana", consensus)
    log.update(saying(exhaustive=True))
    assert (log.review.verdict, log.review.conflicts) == (
        "tumour",
        {"diagnosis": ("normal", "tumour")},
    )
    assert sorted(log.review.note.splitlines()) == ["looks normal", "looks tumour"]
    log.update(saying(conflicts={}))
    review = review_of(slide, "Ana", consensus).review
    assert (review.verdict, review.conflicts) == ("tumour", {})
    assert {e.after for e in review.history if e.what == "diagnosis"} == set(answers)


def test_a_fast_clock_does_not_let_an_old_answer_win(slide, monkeypatch):
    with monkeypatch.context() as fast:
        fast.setattr(log_module, "time_now", lambda: "2099-01-01T00:00:00.000000+00:00")
        review_of(slide).update(saying(verdict="tumour", classes=CLASSES))
    review_of(slide).update(saying(verdict="normal"))
    review = review_of(slide).review
    assert (review.verdict, review.conflicts) == ("normal", {})
    assert [edit.after for edit in review.history] == ["tumour", "normal"]


def test_an_answer_is_not_blind_if_another_window_may_have_shown_one_before(slide, monkeypatch):
    unaware = review_of(slide)
    with monkeypatch.context() as desktop:
        desktop.setenv("UFCMIL_DATA", str(slide.parents[1] / "desktop"))
        (seeing := review_of(slide)).note_sighting()
        seeing.update(saying(note="the model says tumour"))
    unaware.update(saying(verdict="tumour"))
    assert (unaware.review.blind, review_of(slide).review.blind) == (True, False)


@pytest.mark.parametrize("seed", range(10))
def test_windows_that_catch_up_at_random_agree_and_lose_only_what_was_seen(slide, seed):
    chance, windows = random.Random(seed), [review_of(slide) for _ in range(3)]
    rulers, patients, known = set(), set(), [set(), set(), set()]
    for step in range(30):
        window = windows[n := chance.randrange(3)]
        if chance.random() < 0.3:
            window.catch_up(window.read_stored())
            known[n] = set(patients)
        if (action := chance.randrange(3)) == 0:
            patients = patients - known[n] | {str(step)}
            known[n] = {str(step)}
            window.update(saying(patient=str(step)))
        elif action == 1 and window.review.rulers:
            rulers.discard(window.review.rulers[0])
            window.update(saying(rulers=window.review.rulers[1:]))
        else:
            rulers.add(ruler := (step, 0, 0, 0))
            window.update(saying(rulers=(*window.review.rulers, ruler)))
    for window in windows:
        window.catch_up(window.read_stored())
    review = review_of(slide).review
    assert all(window.review == review for window in windows)
    assert set(review.rulers) == rulers
    assert set(review.conflicts.get("patient", [review.patient])) == patients
    (events,) = (list(each.values()) for each in windows[0].read_stored().events.values())
    assert EventMerger(chance.sample(events, len(events))).review() == review


def test_a_released_review_is_listed_with_the_others_and_never_rewritten(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "formats/v1/reviewed", tmp_path / "old")
    before = files_in(folder)
    review_of(folder / "slide.png", "Ana").update(saying(verdict="normal"))
    others = review_of(folder / "slide.png", "Bo").others
    assert [(read.title, read.review.verdict, read.review.blind) for read in others] == [
        ("(unnamed)", "tumour", False),
        ("Ana", "normal", True),
    ]
    assert files_in(folder).items() > before.items()


def test_a_reading_that_arrives_late_takes_back_no_later_one(slide):
    log = review_of(slide, "Ana")
    before_the_consensus = log.read_stored()
    review_of(slide, "Ana", consensus=True).update(saying(verdict="normal", classes=CLASSES))
    assert log.catch_up(log.read_stored())
    assert not log.catch_up(before_the_consensus)
    assert [(each.owner, each.review.verdict) for each in log.others] == [("consensus", "normal")]
