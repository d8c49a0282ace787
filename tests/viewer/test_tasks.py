"""The owner of background work: delivery on the main thread, cancelling and shutting down."""

import threading

import pytest
from driving import no_worker_is_left

from napari_ufcmil.base.errors import UfcmilError
from napari_ufcmil.plugin.common.tasks import TaskManager
from napari_ufcmil.plugin.display import why_no_window

pytestmark = pytest.mark.skipif(bool(why_no_window()), reason=str(why_no_window()))


@pytest.fixture
def tasks(qapp):
    manager = TaskManager()
    yield manager
    manager.shut_down()


def wait_for_deliveries(qtbot):
    """Wait until every thread has ended, and all that it posted has had its turn."""
    qtbot.waitUntil(no_worker_is_left)
    drained = []
    (marker := TaskManager()).post(lambda: drained.append(True))
    qtbot.waitUntil(lambda: bool(drained))
    marker.shut_down()


def test_progress_results_and_an_error_arrive_in_order_on_the_main_thread(qtbot, tasks):
    arrived, error = [], UfcmilError("no")

    def keep(*arguments):
        arrived.append((threading.current_thread() is threading.main_thread(), *arguments))

    def work(progress):
        progress("Reading", 1, 2)
        yield "result"
        raise error

    runner = tasks.runner(on_finished=keep)
    runner.start(work, keep, keep, keep)
    qtbot.waitUntil(lambda: not runner.busy)
    assert arrived == [(True, "Reading", 1, 2), (True, "result"), (True, error), (True,)]


def test_a_cancelled_task_delivers_nothing_even_if_it_had_already_finished(qtbot, tasks):
    arrived = []
    runner = tasks.runner(on_finished=lambda: arrived.append("finished"))
    runner.start(lambda _: ["stale"], arrived.append)
    for thread in threading.enumerate():
        if thread.name == "ufcmil-task":
            thread.join()
    runner.start(lambda _: ["fresh"], arrived.append)
    wait_for_deliveries(qtbot)
    assert arrived == ["fresh", "finished"]


def test_shutting_down_ends_all_work_and_starts_none_until_it_reopens(qtbot, tasks):
    arrived = []

    def endless(progress):
        while True:
            progress("", 0, 0)

    runner, timer = tasks.runner(), tasks.timer(lambda: arrived.append("timer"))
    runner.start(endless)
    timer.start()
    tasks.shut_down()
    runner.start(lambda _: ["while shut down"], arrived.append)
    timer.start()
    wait_for_deliveries(qtbot)
    assert (arrived, runner.busy, timer.pending) == ([], False, False)
    tasks.reopen()
    runner.start(lambda _: ["reopened"], arrived.append)
    wait_for_deliveries(qtbot)
    assert arrived == ["reopened"]


def test_shutting_down_waits_for_a_task_that_writes_files(tasks, tmp_path):
    def write(_):
        threading.Event().wait(0.05)
        (tmp_path / "written").touch()

    tasks.runner(writes_files=True).start(write)
    tasks.shut_down()
    assert (tmp_path / "written").exists()
