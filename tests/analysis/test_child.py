"""The protocol of child processes, against a child that does as it is told."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from napari_ufcmil.base.child_process import ChildDiedError, ChildHungError, ChildProcess
from napari_ufcmil.base.errors import ScaleError

OBEDIENT = """
import threading
from napari_ufcmil.base.child_process import serve
from napari_ufcmil.base.errors import ScaleError
meeting, dropped = threading.Barrier(2), []

def counting(say):
    try:
        return [say(n) for n in range(3)]
    except BaseException:
        dropped.append(True)
        raise

def fail():
    raise ScaleError("no scale")

serve(lambda say, code: eval(code), int(__import__("os").environ["THREADS"]))
"""


@pytest.fixture
def start(tmp_path):
    (tmp_path / "obedient.py").write_text(OBEDIENT)
    children = []

    def start(threads=1):
        environment = os.environ | {"PYTHONPATH": str(tmp_path), "THREADS": str(threads)}
        children.append(ChildProcess("obedient", env=environment))
        return children[-1]

    yield start
    for child in children:
        child.stop()


def test_notes_get_their_replies_and_printing_disturbs_nothing(start):
    child, replies = start(), iter("abc")
    assert child.ask("print('noise', flush=True) or 7") == 7
    assert list(child.follow("counting(say)", reply=replies.__next__)) == [0, 1, 2, ["a", "b", "c"]]


def test_a_dropped_request_and_an_error_each_leave_the_child_free(start):
    child = start()
    notes = child.follow("counting(say)")
    assert next(notes) == 0
    notes.close()
    with pytest.raises(ScaleError, match="no scale"):
        child.ask("fail()")
    assert child.ask("dropped") == [True]


def test_requests_are_served_side_by_side(start):
    with ThreadPoolExecutor(2) as pool:
        assert sorted(pool.map(start(threads=2).ask, ["meeting.wait(60)"] * 2)) == [0, 1]


def test_a_fault_ends_the_child_though_its_terminal_is_gone(start):
    child = start()
    child.ask("setattr(__import__('sys'), 'stderr', open(__import__('os').devnull))")
    with pytest.raises(ChildDiedError):
        child.ask("1 / 0", patience_seconds=20)


def test_a_fault_ends_the_child_and_silence_gets_it_stopped(start):
    crashing, silent = start(), start()
    with pytest.raises(ChildDiedError):
        crashing.ask("1 / 0")
    with pytest.raises(ChildHungError):
        silent.ask("meeting.wait()", patience_seconds=0.1)
    assert (crashing.started, crashing.alive, silent.alive) == (True, False, False)
