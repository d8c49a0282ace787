"""The limits that keep the source easy to find one's way in."""

import ast
from collections import Counter
from pathlib import Path

import napari_ufcmil

ROOT = Path(__file__).parents[2]
MODULES = [path for name in ("napari_ufcmil", "train") for path in (ROOT / name).rglob("*.py")]


def test_no_folder_has_over_16_modules():
    folder, modules = Counter(path.parent for path in MODULES).most_common(1)[0]
    assert modules <= 16, folder


def test_no_two_classes_share_a_name():
    names = Counter(
        node.name
        for path in MODULES
        for node in ast.parse(path.read_bytes()).body
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_")
    )
    # A public class may wrap an internal one of the same name.
    assert {name for name, count in names.items() if count > 1} <= set(napari_ufcmil.__all__)
