"""A napari window with the panel docked: what `ufcmil view` opens."""

import os
from pathlib import Path

_LAYOUT_MS = 200


def run_viewer(path: Path | None, model: Path | None, mpp: float | None, device: str) -> None:
    # Tiles then decode off the interface's thread. napari reads this as it starts.
    os.environ.setdefault("NAPARI_ASYNC", "1")
    import napari
    from qtpy.QtCore import QTimer

    viewer = napari.Viewer(title="UFC-MIL", show=False)
    _, panel = viewer.window.add_plugin_dock_widget("napari-ufcmil", "Analyse slide")
    # Sized first, because napari places its first notices before the window is maximised.
    panel.window().resize(panel.screen().availableSize())
    panel.window().showMaximized()
    panel.form.fill(model, device)
    if path:
        # Once the window has its size, so that the slide is fitted to what the panel leaves.
        QTimer.singleShot(_LAYOUT_MS, lambda: panel.open(path, mpp))
    napari.run()
