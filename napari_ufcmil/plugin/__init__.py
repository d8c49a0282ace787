"""The napari plugin, and the only package that imports napari or Qt.

Each feature has a package with its controllers and its widgets. A controller owns some state, is
the only code that changes it, and emits a psygnal signal when it does. A widget shows that state
and calls the controller's methods. `controllers.py` creates the controllers, `layout.py` arranges
the widgets, and `commands.py` has what the menus and the keys do.
"""
