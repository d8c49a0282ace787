"""A drive that is away or hangs changes no slide, and holds up neither the start nor the end."""

import threading
from dataclasses import replace

import pytest
from driving import errors, open_panel, press, settle
from qtpy.QtCore import Qt
from reading import open_folder
from support import CLASSES, review_of, write_with_result

from napari_ufcmil.base.errors import MissingSlideError
from napari_ufcmil.base.progress import no_progress
from napari_ufcmil.plugin.common import recent, tasks
from napari_ufcmil.plugin.review import save_status
from napari_ufcmil.plugin.review.sign_out_dialog import SignOutDialog
from napari_ufcmil.plugin.worklist import analysis_queue, folder_wait, folder_watcher
from napari_ufcmil.results.storage import load_result
from napari_ufcmil.reviews.marks.findings import Deposit
from napari_ufcmil.reviews.storage import saver
from napari_ufcmil.reviews.storage.log import ReviewLog
from napari_ufcmil.reviews.storage.store import ReviewStore
from napari_ufcmil.worklist.result_lookup import result_folders

AWAY = "Its drive may be disconnected"


@pytest.mark.parametrize("leaves_mount_point", [False, True])
def test_a_signed_case_stays_as_it_is_while_its_drive_is_away(
    qtbot, panel, tmp_path, leaves_mount_point
):
    (drive := tmp_path / "drive").mkdir()
    worklist, editor = panel.controllers.worklist, panel.controllers.editor
    said = {
        "a": {"verdict": "tumour", "deposits": (Deposit((0, 0, 1540, 0)),)},
        "b": {"verdict": "normal"},
        "gone": {"verdict": "normal", "patient": "P"},
    }
    for name, own in said.items():
        write_with_result(slide := drive / f"{name}.tiff", 0.9 if name == "a" else 0.1)
        review = review_of(slide, worklist.disclosure.reader)
        review.update(lambda old, own=own: replace(old, classes=CLASSES, **own))
    (drive / "gone.tiff").unlink()
    (table := tmp_path / "cases.csv").write_text("slide_id,patient_id\na,P\nb,P\n")
    open_folder(qtbot, panel, drive)
    worklist.load_cases(table)
    editor.sign_out(editor.case_to_sign(), "")
    panel.controllers.saving.flush()

    def state():
        panel.controllers.watcher.poll()
        qtbot.wait(200)
        settle(qtbot, panel)
        case = worklist.disclosure.open_case
        return str(panel.ui.slide_list.text_of(case)), case.own.findings, case.own.sign_out_state

    before = state()
    assert ("0.77 mm" in before[1].counts[1], before[1].absent) == (True, ("gone.tiff",))
    assert before[2] == "signed out"
    drive.rename(tmp_path / "away")
    if leaves_mount_point:
        drive.mkdir()
    press(panel, "J")
    assert (state(), AWAY in errors(panel)) == (before, True)
    press(panel, "S")
    assert (state(), panel.window().findChild(SignOutDialog)) == (before, None)
    assert "P cannot be signed out yet" in errors(panel)
    assert AWAY in errors(panel)
    with pytest.raises(MissingSlideError, match=AWAY):
        worklist.disclosure.reviews_export()(tmp_path, no_progress)
    for entry in panel.controllers.opener._worklist.entries:  # as choosing a model does
        entry.reset_for_new_model()
    worklist.update_open_slide()
    assert state()[1:] == before[1:]

    if leaves_mount_point:
        drive.rmdir()
    (tmp_path / "away").rename(drive)
    qtbot.waitUntil(lambda: state() == before, timeout=20_000)
    assert (errors(panel), panel.controllers.canvas.viewed.slide.path.name) == ("", "b.tiff")


@pytest.mark.parametrize("hangs", [False, True])
def test_a_last_folder_that_is_away_is_named_and_opens_once_it_is_back(
    qtbot, viewer, tmp_path, monkeypatch, hangs
):
    (away := tmp_path / "away").mkdir()
    drive, is_back = tmp_path / "drive", threading.Event()
    write_with_result(away / "a.tiff", 0.9)
    recent.remember("folder", drive)
    recent.remember("model", drive / "lab.ufcmil")
    monkeypatch.setattr(folder_wait, "_RETRY_MS", 20)
    if hangs:
        monkeypatch.setattr(folder_wait, "is_folder_away", lambda _: not is_back.wait(60))
    panel = open_panel(qtbot, viewer)
    qtbot.waitUntil(lambda: f"{drive}: your last folder cannot be reached" in errors(panel))
    away.rename(drive)
    is_back.set()
    qtbot.waitUntil(lambda: panel.controllers.worklist.current is not None)
    assert errors(panel).startswith(f"{drive / 'lab.ufcmil'}: your last model cannot be reached")
    assert "your last folder" not in errors(panel)


def test_the_window_closes_while_the_drive_hangs_and_nothing_is_lost(
    qtbot, viewer, panel, tmp_path, monkeypatch
):
    write_with_result(slide := tmp_path / "a.tiff", 0.9)
    controllers = open_folder(qtbot, panel, tmp_path).controllers
    is_back, held, gave_up = threading.Event(), set(), []

    def hang(module, name):
        def once_back(*arguments, real=getattr(module, name)):  # noqa: B008
            held.add(name)
            if not is_back.wait(20):
                gave_up.append(name)
            return real(*arguments)

        monkeypatch.setattr(module, name, once_back)

    hang(folder_watcher, "folder_stamp")
    hang(analysis_queue, "save_result")
    hang(saver, "_write_beside")
    monkeypatch.setattr(tasks, "_CLOSING_SECONDS", 0)
    monkeypatch.setattr(save_status, "_FLUSH_SECONDS", 0)
    controllers.editor.edit(lambda review: replace(review, note="typed last"))
    for alpha in (0.3, 0.2):  # the second waits for its turn
        controllers.worklist.set_alpha(alpha)
    qtbot.waitUntil(lambda: controllers.watcher.poll() or len(held) == 3)
    reader = controllers.worklist.disclosure.reader
    panel.window().setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose, False)  # the fixture's job
    panel.window().close()
    kept = ReviewLog(ReviewStore(), slide, reader).review.note
    is_back.set()
    assert (controllers.tasks.closed, gave_up, kept) == (True, [], "typed last")
    tasks.wait_for_tasks()
    (result,) = result_folders(tmp_path)
    assert load_result(result).calibration.alpha == 0.2
