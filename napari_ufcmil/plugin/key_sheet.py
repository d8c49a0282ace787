"""The sheet of keys, which "?" shows."""

from qtpy.QtWidgets import QGridLayout, QWidget

from .common.dialogs import Dialog
from .common.keys import KEYS
from .common.widgets import BOLD, GAP, plain_label

# Each line has the commands whose first keys it shows, or else a text for them.
SHEET = {
    "Read": (
        ("next_place previous_place", "Next and previous place"),
        ("confirm confirm_outside reject", "Confirm, confirm outside nodes, or reject"),
        ("next_unseen", "Go to what you have not looked at"),
        ("diagnose sign_out", "Diagnose, and sign out"),
        ("diagnosis_1 diagnosis_2 diagnosis_3", "1st, 2nd or 3rd diagnosis, and go on"),
        ("next_slide previous_slide", "Next and previous slide"),
    ),
    "Move": (
        ("Arrows", "Move by one field"),
        ("Shift+arrows", "Move a little"),
        ("power_1 power_2 power_3 power_4 power_5", "2x, 5x, 10x, 20x and 40x"),
        ("fit", "Whole slide"),
        ("closer", "Look closer at this place, and back"),
        ("zoom_in zoom_out", "Zoom in and out"),
        ("rotate", "Rotate by a quarter"),
    ),
    "See": (
        ("hide", "Bare tissue"),
        ("unsure_map", "Map: model unsure"),
        ("probability_map", "Map: probability"),
        ("side_by_side", "Magnifications side by side"),
        ("beside flip open_partner", "Another stain: beside, flip to it, read it"),
        ("worklist", "Show or hide the list"),
        ("Esc", "Leave a tool, a card or a text field"),
    ),
    "Mark": (
        ("ruler measure", "Measure, and call it a deposit's size"),
        ("lesion not_lesion ignore", "Outline lesion, not lesion, or ignore"),
        ("edit delete", "Edit an outline, and delete it"),
        ("undo redo", "Undo and redo"),
        ("picture", "Add this view to the report"),
        ("redraw", "Redraw this place"),
        ("carry", "Carry an outline to the H&E"),
    ),
}


def show_keys(parent: QWidget) -> None:
    grid = QGridLayout(sheet := QWidget())
    grid.setHorizontalSpacing(2 * GAP)
    for place, (title, lines) in enumerate(SHEET.items()):
        top, left = place // 2 * (len(lines) + 1), place % 2 * 2
        heading = plain_label(title, BOLD + f"font-size: 15px; padding-top: {top and 2 * GAP}px;")
        grid.addWidget(heading, top, left, 1, 2)
        for line, (names, text) in enumerate(lines, top + 1):
            keys = ", ".join(KEYS[name][0] if name in KEYS else name for name in names.split())
            grid.addWidget(plain_label(keys, BOLD), line, left)
            grid.addWidget(plain_label(text), line, left + 1)
    Dialog(parent, "Keys", sheet).open_once(760)
