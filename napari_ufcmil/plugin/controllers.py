"""The creation of one window's controllers, each with the others that it needs."""

from napari.components import ViewerModel
from qtpy.QtCore import QObject

from ..worklist.worklist import Worklist
from .canvas.camera import CameraController
from .canvas.controller import CanvasController
from .common.messages import Messages
from .common.tasks import TaskManager
from .findings.carrying import Carrier
from .findings.deposits import DepositController
from .findings.placing import DepositPlacer
from .partner.controller import PartnerController
from .places.clusters import ClusterSearch
from .places.tour import TourController
from .places.trail import TrailController
from .review.colleagues import ColleagueMarks
from .review.drawing import DrawingController
from .review.editor import ReviewEditor
from .review.nodes import NodeController
from .review.save_status import SaveStatus
from .teaching.controller import TeachingController
from .teaching.improver import ModelImprover
from .worklist.analysis_queue import AnalysisQueue
from .worklist.controller import WorklistController
from .worklist.folder_watcher import FolderWatcher
from .worklist.opener import SlideOpener


class Controllers:
    """One window's controllers. Only the panel and its layout get this; features get its parts."""

    def __init__(self, viewer: ViewerModel, parent: QObject) -> None:
        entries = Worklist()  # it holds every answer, so no widget is given it
        self.tasks = tasks = TaskManager(parent)
        self.messages = messages = Messages()
        self.canvas = canvas = CanvasController(viewer, tasks)
        self.camera = camera = CameraController(canvas)
        self.analysis = analysis = AnalysisQueue(entries, tasks)
        self.worklist = worklist = WorklistController(entries, analysis, canvas, messages, tasks)
        self.opener = SlideOpener(entries, worklist, analysis, canvas, messages)
        self.watcher = FolderWatcher(entries, worklist, messages, tasks)
        self.editor = editor = ReviewEditor(worklist, messages, tasks)
        self.saving = SaveStatus(entries.store.saver, tasks)
        self.partner = partner = PartnerController(worklist, canvas, messages, tasks)
        self.nodes = nodes = NodeController(
            worklist, self.analysis, editor, partner, messages, tasks
        )
        self.drawing = drawing = DrawingController(
            worklist, editor, nodes, partner, canvas, messages
        )
        self.clusters = clusters = ClusterSearch(worklist, partner, messages, tasks)
        self.colleagues = ColleagueMarks(worklist, canvas, camera)
        self.tour = tour = TourController(
            worklist, editor, drawing, nodes, clusters, canvas, camera, messages, tasks
        )
        self.deposits = DepositController(worklist, editor, tour)
        self.carrier = Carrier(worklist, partner, editor, drawing, tour, messages)
        self.placer = DepositPlacer(worklist, partner, nodes, editor, messages)
        self.trail = TrailController(worklist, canvas, camera, tour, nodes, messages, tasks)
        self.teaching = TeachingController(
            worklist, analysis, editor, drawing, tour, canvas, messages, tasks
        )
        self.improver = ModelImprover(entries, self.teaching, tasks)
        self.saving.unsaved_changed.connect(worklist.refresh)

    @property
    def busy(self) -> bool:
        """Whether results are still being looked up, computed or saved."""
        parts = (self.analysis, self.teaching, self.watcher, self.canvas, self.trail, self.partner)
        return any(each.busy for each in parts)

    def shut_down(self) -> None:
        """Save everything, and end all background work until `tasks.reopen`."""
        if self.tasks.closed:
            return
        self.worklist.close()
        self.saving.flush()
        self.canvas.show_taught(None)  # nothing would keep it up to date
        self.tasks.shut_down()
