"""A blind reader is handed no other answer, and any answer that is shown is recorded."""

import inspect
import random
import shutil
import threading
from dataclasses import fields, is_dataclass, replace

import pytest
from support import CLASSES, review_of, write_with_result

from napari_ufcmil.base.errors import UfcmilError
from napari_ufcmil.base.progress import no_progress
from napari_ufcmil.reviews.cases.case import Case
from napari_ufcmil.reviews.entry import Entry, EntryState
from napari_ufcmil.reviews.storage import sightings
from napari_ufcmil.reviews.storage.log import ReviewLog
from napari_ufcmil.worklist.blind_read import Disclosure
from napari_ufcmil.worklist.result_lookup import look_up
from napari_ufcmil.worklist.views import CaseView, SlideView
from napari_ufcmil.worklist.worklist import Worklist, entries_in

PATIENTS = {"a": "p", "b": "p", "c": "q", "d": "q", "e": ""}
# These differ between any two windows.
IDS = {"id", "review_id", "slide_ids"}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("UFCMIL_DATA", str(tmp_path / "data"))
    (tmp_path / "slides").mkdir()
    return tmp_path / "slides"


def say(folder, name, reader, consensus=False, **said):
    log = review_of(folder / f"{name}.tiff", reader, consensus)
    log.update(lambda review: replace(review, classes=CLASSES, **said))


def write_others_answers(folder, chance):
    for name in PATIENTS:
        write_with_result(folder / f"{name}.tiff", chance.choice([0.02, 0.5, 0.58, 0.97]))
        for reader, consensus in (("Bo", False), ("Cy", False), ("Cy", True)):
            if chance.random() < 0.7:
                said = {"verdict": chance.choice(CLASSES.names), "note": str(chance.random())}
                say(folder, name, reader, consensus, **said)


def opened(folder, blind=False):
    worklist = Worklist()
    worklist.reader = "Ana"
    worklist.replace(entries_in(folder)[0], folder)
    for entry in worklist.entries:
        entry.apply_lookup(look_up(entry, None))
    worklist.unlisted, worklist.current = (), worklist.entries[0]
    disclosure = Disclosure(worklist)
    disclosure.set_blind(blind)
    return worklist, disclosure


def sighted(disclosure):
    return "".join(slide.name for slide in disclosure.slides if slide.sighted)


def handed_out(view):
    """Every public attribute of a view, and what each method gives that needs no argument."""
    found = {}
    for name in dir(view):
        if not name.startswith("_") and name not in IDS:
            value = getattr(view, name)
            if not callable(value):
                found[name] = as_data(value)
            elif name.startswith("reveal_") or name in ("rows", "cases"):
                assert not inspect.signature(value).parameters
                given = value()
                found[name] = as_data(given() if callable(given) else given)  # a loader
    return found


def as_data(value):
    assert not isinstance(value, Entry | Case | Worklist | ReviewLog)
    if isinstance(value, SlideView | CaseView):
        return value.name
    if is_dataclass(value):
        return {each.name: as_data(getattr(value, each.name)) for each in fields(value)}
    return [as_data(each) for each in value] if isinstance(value, list | tuple) else value


def all_handed_out(worklist, disclosure, orders, filters, out):
    views = [disclosure, *disclosure.slides, *disclosure.cases()]
    found = [handed_out(view) for view in views]
    for disclosure.order in orders:
        for disclosure.filter in filters:
            found += [as_data(disclosure.rows()), disclosure.neighbour(1).name]
    for entry in worklist.entries:
        worklist.current = entry
        disclosure.case_export()[1](out / "case.html")
        found += [(out / "case.html").read_text("utf-8")]
        found += [disclosure.current.reveal(entry.result.load())]
    return [*found, disclosure.table_export(), disclosure.reviews_export()]


@pytest.mark.parametrize("seed", range(5))
def test_nothing_handed_to_a_blind_reader_depends_on_others_answers(folder, tmp_path, seed):
    """The audit alone tells of the model, and only on cases that the reader has finished."""
    chance, runs = random.Random(seed), []
    for name, patient in PATIENTS.items():
        write_with_result(folder / f"{name}.tiff", 0.5)
        verdict = chance.choice(CLASSES.names) if name in "ac" and chance.random() < 0.7 else None
        say(folder, name, "Ana", patient=patient, verdict=verdict)
    shutil.copytree(folder, tmp_path / "own")
    for _ in range(3):
        shutil.rmtree(folder)
        shutil.copytree(tmp_path / "own", folder)
        write_others_answers(folder, chance)
        worklist, disclosure = opened(folder)
        orders, filters = disclosure.orders, disclosure.filters
        disclosure.set_blind(True)
        runs.append(all_handed_out(worklist, disclosure, orders, filters, tmp_path))
        assert sighted(disclosure) == ""
    assert runs[0] == runs[1] == runs[2]


@pytest.fixture
def read_folder(folder):
    """Ana has diagnosed case p, blind. Bo differs on `a`, and has read `c`."""
    for name, patient in PATIENTS.items():
        write_with_result(folder / f"{name}.tiff", 0.9)
        say(folder, name, "Ana", patient=patient, verdict="tumour" if patient == "p" else None)
    for name in "ac":
        say(folder, name, "Bo", verdict="normal")
    return folder


def test_listing_sorting_and_properties_record_nothing(read_folder):
    _, disclosure = opened(read_folder)
    for view in (disclosure, *disclosure.slides, *disclosure.cases()):
        for name in (name for name in dir(view) if not name.startswith("_")):
            as_data(getattr(view, name))
    for name in disclosure.filters:
        disclosure.filter = name
        disclosure.rows()
    assert disclosure.table_export()
    assert not disclosure.reveal_alarm()
    assert sighted(disclosure) == ""


@pytest.mark.parametrize(
    ("show", "names"),
    [
        (lambda d, out: d.slides[3].reveal_row(), "d"),
        (lambda d, out: d.slides[3].reveal_scores(), "d"),
        (lambda d, out: d.slides[3].reveal_result(), "d"),
        (lambda d, out: d.slides[3].reveal(object()), "d"),
        (lambda d, out: d.slides[3].reveal_all_reads(), "d"),
        (lambda d, out: [each.reveal_other_reads() for each in d.slides], "ac"),
        (lambda d, out: [each.reveal_history() for each in d.slides], "ac"),
        (lambda d, out: d.cases()[1].reveal_answer(), "cd"),
        (lambda d, out: d.reveal_audit(), "ab"),
        (lambda d, out: d.reveal_comparison(), "abc"),
        (lambda d, out: d.case_export()[1](out / "case.html"), "ab"),
        (lambda d, out: d.table_export()(out / "table.csv"), "abcde"),
        (lambda d, out: d.reviews_export()(out, no_progress), "abcde"),
    ],
)
def test_showing_an_answer_records_it_for_later_windows(read_folder, tmp_path, show, names):
    worklist, disclosure = opened(read_folder)
    as_data(show(disclosure, tmp_path))
    worklist.store.saver.flush()
    assert sighted(disclosure) == sighted(opened(read_folder)[1]) == names


def test_the_tables_of_an_unfinished_export_count_as_seen(read_folder, tmp_path):
    def stop(*_):
        raise UfcmilError("stopped")

    _, disclosure = opened(read_folder)
    with pytest.raises(UfcmilError, match="stopped"):
        disclosure.reviews_export()(tmp_path, stop)
    assert sighted(disclosure) == "abcde"


@pytest.mark.parametrize("other_answer", ["consensus", "signed opinion"])
def test_a_report_without_a_result_may_still_show_another_answer(folder, tmp_path, other_answer):
    write_with_result(folder / "a.tiff", 0.9)
    say(folder, "a", "Ana", verdict="tumour")
    if other_answer == "consensus":
        say(folder, "a", "Bo", consensus=True, verdict="normal")
    worklist, disclosure = opened(folder)
    if other_answer == "signed opinion":
        disclosure.cases()[0].sign_out("")
    worklist.current.forget_result()
    assert sighted(disclosure) == ""
    disclosure.case_export()[1](tmp_path / "case.html")
    assert sighted(disclosure) == "a"


def test_a_slide_that_was_unreadable_gets_its_review_before_it_is_analysed(read_folder):
    """Without an open review, the sighting of its result could not be recorded."""
    entry = Entry(read_folder / "late.tiff")
    entry.apply_lookup(look_up(entry, None))
    assert entry.review_log is None
    entry.retry()
    assert entry.state == EntryState.NEW


def test_a_sighting_is_written_on_another_thread(read_folder, monkeypatch):
    threads = []
    monkeypatch.setattr(sightings, "_touch", lambda _: threads.append(threading.current_thread()))
    worklist, disclosure = opened(read_folder)
    disclosure.current.reveal_row()
    worklist.store.saver.flush()
    assert len(threads) == 1
    assert threading.current_thread() not in threads


def test_a_view_from_before_the_blind_read_hides_the_answers_too(read_folder):
    _, disclosure = opened(read_folder)
    slide, case = disclosure.slides[2], disclosure.cases()[1]
    disclosure.set_blind(True)
    assert (slide.reveal_row().scores, slide.reveal_other_reads(), case.reveal_answer()) == (
        None,
        [],
        None,
    )
    slide.edit(lambda review: review.answering("normal"))
    assert slide.review.blind


def test_a_blind_audit_counts_and_records_only_the_readers_finished_cases(read_folder):
    say(read_folder, "e", "Bo", verdict="normal")
    _, disclosure = opened(read_folder, blind=True)
    (audit,) = disclosure.reveal_audit().each
    assert (audit.case_count, sighted(disclosure)) == (1, "ab")


def test_signing_out_blind_does_not_hand_back_the_opinion_that_it_froze(read_folder):
    worklist, disclosure = opened(read_folder, blind=True)
    disclosure.cases()[0].sign_out("")
    assert worklist.current.review.sign_outs[0].opinion
    assert disclosure.cases()[0].own.signed.opinion is None
    assert disclosure.current.review.sign_outs[0].opinion is None


def test_answers_are_hidden_from_a_second_reader_until_that_reader_decides(read_folder):
    worklist, disclosure = opened(read_folder)
    disclosure.hide_if_second_read()
    assert not disclosure.blind
    worklist.set_reader("Di")
    disclosure.hide_if_second_read()
    assert (disclosure.blind, disclosure.undecided) == (True, True)
    disclosure.set_blind(False)
    assert (disclosure.blind, disclosure.undecided) == (False, False)
