"""The menus, and the actions through which they and the keys run the commands."""

from napari.utils.shortcuts import default_shortcuts
from qtpy.QtGui import QKeySequence
from qtpy.QtWidgets import QAction, QMenu, QWidget

from .commands import Commands
from .common.keys import KEYS

# Each word is the name of a command or of a submenu, or else "|" for a line.
_MENUS = {
    "&File": """open_folder open_slide | load_cases load_results import_outlines Export
        | scale clear_cache | quit""",
    "&View": """combined_map unsure_map probability_map hide side_by_side | Stain
        | fit zoom_in zoom_out rotate adjust | colleagues fold worklist napari""",
    "&Read": """next_place closer confirm confirm_outside reject redraw next_unseen Tour
        | Mark Nodes undo redo
        | diagnose sign_out next_slide previous_slide group | reader history compare consensus""",
    "&Model": "model model_card analyse stop | learn learned | calibrate train audit",
    "&Help": "keys",
    "Stain": "beside flip open_partner choose_partner | carry | match align_anew",
    "Tour": "route_places route_lower_scores route_doubt",
    "Mark": "lesion not_lesion ignore edit | ruler measure remove_ruler | picture remove_picture",
    "Nodes": "add_node split_node approve_nodes find_nodes",
}
_MENU_STYLE = "QMenu { border: 1px solid #555c68; }"
# A held key would run through slides or places faster than they can be seen.
_REPEATING = ("nudge_", "zoom_")


class Menus:
    """One action for each command, which is bound to its keys in the whole window.

    While a text field has the focus, letters and arrows are typed there and run no command.
    """

    def __init__(self, main: QWidget, commands: Commands, exports: QMenu) -> None:
        self._main, self._commands, self._exports = main, commands, exports
        self.actions = {name: self._action(name) for name in commands}
        exports.setTitle("Export")
        self.bar = [self._menu(title) for title in _MENUS if title.startswith("&")]
        self.leave_keys_to_napari(False)

    def leave_keys_to_napari(self, leave: bool) -> None:
        """Choose whether napari gets the keys that it has for layers, and for their undo."""
        own = [str(key) for keys in default_shortcuts.values() for key in keys]
        taken = {QKeySequence(key).toString() for key in (*own, *KEYS["undo"], *KEYS["redo"])}
        for name, keys in KEYS.items():
            kept = [QKeySequence(key) for key in keys]
            self.actions[name].setShortcuts(
                [e for e in kept if not (leave and e.toString() in taken)]
            )

    def remove(self) -> None:
        for action in self.actions.values():
            self._main.removeAction(action)
            action.deleteLater()
        for menu in (*self.bar, self._exports):
            menu.deleteLater()

    def _action(self, name: str) -> QAction:
        command = self._commands[name]
        action = QAction(command.label, self._main, checkable=command.checked is not None)
        action.setAutoRepeat(name.startswith(_REPEATING))
        action.triggered.connect(lambda: command.run())
        self._main.addAction(action)
        return action

    def _menu(self, title: str, parent: QWidget | None = None) -> QMenu:
        menu, names = QMenu(title, parent or self._main), _MENUS[title].split()
        menu.setStyleSheet(_MENU_STYLE)
        for name in names:
            if name in self.actions:
                menu.addAction(self.actions[name])
            elif name == "|":
                menu.addSeparator()
            else:
                menu.addMenu(self._menu(name, menu) if name in _MENUS else self._exports)
        menu.aboutToShow.connect(lambda: self.refresh(*names))
        menu.aboutToHide.connect(self._enable_keys)
        return menu

    def refresh(self, *names: str) -> None:
        """Bring these commands' actions up to date, before they are shown."""
        for name in self.actions.keys() & names:
            command, action = self._commands[name], self.actions[name]
            action.setEnabled(bool(command.enabled()))
            action.setChecked(bool(command.checked and command.checked()))

    def _enable_keys(self) -> None:
        """A disabled action would keep its key dead until its menu next opens."""
        for name in KEYS:
            self.actions[name].setEnabled(True)
