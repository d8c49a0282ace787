"""The dialog that shows what a report will say, and signs it."""

from collections.abc import Callable

from qtpy.QtCore import QSize, Qt
from qtpy.QtWidgets import QCheckBox, QLayout, QWidget

from ...base.errors import short_list
from ...reports.wording.findings import lead_of, node_table
from ...reviews.node_count import NodeState
from ...worklist.views import CaseView
from ..common.dialogs import Dialog, TextTable
from ..common.widgets import BOLD, GAP, WARNING_STYLE, Paragraph, text_field

_LEAST_ROWS, _LEAST_WIDTH_PX = 3, 480


class SignOutDialog(Dialog):
    """A case's findings, what was not looked at, and a comment.

    `unseen_in` makes the line about what was not looked at in a case, and calls back once it knows.
    """

    def __init__(
        self,
        parent: QWidget,
        case: CaseView,
        reader: str,
        unseen_in: Callable[[CaseView, Callable[[], object]], QWidget],
    ) -> None:
        self._case, last, count = case, case.own.last_sign_out, case.own.count
        self.headline, self.details = Paragraph(BOLD + "font-size: 18px;"), Paragraph()
        self.nodes, self.comment = TextTable(), text_field("A comment for the report", lines=3)
        self.comment.setPlainText(last.comment if last else "")
        self.no_extension = QCheckBox(
            "There is no extranodal &extension where I have not marked it"
        )
        title = "Sign amendment" if last else "Sign out"
        self.unseen = unseen_in(case, self._on_ready)
        parts = (
            *(Paragraph(text=f"{case.name}, by {reader}"), self.headline, self.details, self.nodes),
            *(self.no_extension, self.unseen),
            *(Paragraph(WARNING_STYLE, _warnings(case)), self.comment),
        )
        super().__init__(parent, title, *parts, accept=title)
        self.ok.setEnabled(False)
        self.no_extension.setVisible(any(each.extension is None for each in count.positive))
        self.no_extension.toggled.connect(self._show_findings)
        self.nodes.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.nodes.setVisible(bool(count.nodes))
        self._show_findings()

    def grow(self) -> None:
        """Show the whole table. Where the window is too low for that, the table scrolls."""
        self.ensurePolished()
        for each in reversed(self.unseen.findChildren(QLayout)):  # they remember the earlier text
            each.activate()
        table, room = self.nodes, self.parentWidget().size() - QSize(4 * GAP, 4 * GAP)
        header, row_px = table.horizontalHeader(), table.verticalHeader().defaultSectionSize()
        header.setStretchLastSection(False)
        table.resizeColumnsToContents()
        width = max(_LEAST_WIDTH_PX, (header.length() + 8 * GAP) * bool(self._case.own.count.nodes))
        header.setStretchLastSection(True)
        width, edge = min(width, room.width()), header.sizeHint().height() + GAP
        for rows in range(table.rowCount(), min(table.rowCount(), _LEAST_ROWS) - 1, -1):
            table.setFixedHeight(rows * row_px + edge)
            self.layout().invalidate()
            if self.heightForWidth(width) <= room.height():
                break
        self.resize(width, self.heightForWidth(width))

    def _show_findings(self) -> None:
        own = self._case.own
        findings = (own.without_extension if self.no_extension.isChecked() else own).findings
        for label, text in zip((self.headline, self.details), lead_of(findings), strict=True):
            label.show_text(text)
        header, *rows = node_table(findings.count, [each.name for each in findings.slides])
        self.nodes.fill(header, rows)

    def _on_ready(self) -> None:
        self.grow()
        self.ok.setEnabled(True)


def _warnings(case: CaseView) -> str:
    own = case.own
    where = "lies outside the nodes" if own.count.nodes else "is confirmed, and no node outlined"
    warnings = {
        f"This amends your signed report: {'; '.join(own.unsigned_changes)}.": own.unsigned_changes,
        f"Slides of this case are missing: {short_list(own.absent)}.": own.absent,
        "No focus is measured: confirm a place, or lay a ruler and call it a deposit's size.": (
            own.positives
            and own.classes.negative is not None
            and not any(review.deposits for review in own.reviews)
        ),
        "A slide that you call negative has lesion outlined.": (
            not own.count.nodes and any(review.contradicts_itself for review in own.reviews)
        ),
        f"A large focus {where}. If it has replaced a node, draw that first.": any(
            own.reviews[each.slide].nodes_listed and each.state == NodeState.MACROMETASTASIS
            for each in own.count.outside
        ),
    }
    return "\n".join(text for text, applies in warnings.items() if applies)
