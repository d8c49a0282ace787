import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from support import ufcmil

ROOT = Path(__file__).parents[2]


def test_the_wheel_holds_every_module_and_a_manifest_that_napari_finds(tmp_path):
    def skipped(folder, names):
        made = shutil.ignore_patterns(".*", "*.egg-info", "__pycache__")(folder, names)
        return made | ({"build", "run", "results", "site"} if Path(folder) == ROOT else set())

    source = shutil.copytree(ROOT, tmp_path / "source", ignore=skipped)
    # Without --wheel, the wheel is built from the sdist, which tests both.
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, source]
    subprocess.run(build, check=True, capture_output=True, cwd=tmp_path)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        names = set(wheel.namelist())
    modules = {p.relative_to(ROOT).as_posix() for p in (ROOT / "napari_ufcmil").rglob("*.py")}
    modules |= {f"ufcmil_{p.relative_to(ROOT).as_posix()}" for p in (ROOT / "train").rglob("*.py")}
    templates = {"napari_ufcmil/py.typed", "napari_ufcmil/results/export/report.html.jinja"}
    templates.add("ufcmil_train/evaluation/reports/page.html.jinja")
    assert modules | templates <= names
    script = """
import npe2.cli
manifest = npe2.PluginManifest.from_distribution("napari-ufcmil")
manifest.validate_imports()
import napari_ufcmil, ufcmil_train.cli
print(manifest._source_file, napari_ufcmil.__file__, ufcmil_train.__file__, sep="\\n")
"""
    found = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path / "site", text=True
    )
    assert [Path(line).is_relative_to(tmp_path / "site") for line in found.splitlines()] == [
        True
    ] * 3


def test_without_qt_the_viewer_gives_the_command_that_installs_it(monkeypatch, capsys):
    monkeypatch.setenv("DISPLAY", ":0")
    monkeypatch.setattr("napari_ufcmil.running.display.find_spec", lambda name: None)
    assert ufcmil("view") == 2
    assert f'"{sys.executable}" -m pip install "napari[pyqt5]' in capsys.readouterr().err
