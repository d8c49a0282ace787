"""Which build of PyTorch the set-up script installs."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

CPU_INDEX = "https://download.pytorch.org/whl/cpu"


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Install on a Linux computer with these PCI vendors, and return each index that pip got."""
    path = Path(__file__).parents[2] / "bootstrap.py"
    spec = importlib.util.spec_from_file_location("bootstrap", path)
    spec.loader.exec_module(bootstrap := importlib.util.module_from_spec(spec))
    for name, value in {"VENV": tmp_path, "PCI_DEVICES": tmp_path, "make_venv": tuple}.items():
        monkeypatch.setattr(bootstrap, name, value)
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("UFCMIL_TORCH_INDEX", raising=False)

    def run(vendor, reachable=True):
        indexes = []

        def pip(words, **_):
            own = "--index-url" in words
            indexes.append(words[words.index("--index-url") + 1] if own else "usual")
            return subprocess.CompletedProcess(words, int(own and not reachable))

        (tmp_path / "card").mkdir()
        (tmp_path / "card" / "vendor").write_text(f"{vendor}\n")
        monkeypatch.setattr(subprocess, "run", pip)
        bootstrap.install("pyqt5")
        return indexes

    return run


@pytest.mark.parametrize(
    ("vendor", "variable", "expected"),
    [
        ("0x8086", "", [CPU_INDEX, "usual"]),
        ("0x10de", "", ["usual"]),
        ("0x8086", "pypi", ["usual"]),
        ("0x10de", "file:///mirror", ["file:///mirror", "usual"]),
    ],
)
def test_only_a_computer_with_an_nvidia_card_gets_cuda(
    install, monkeypatch, vendor, variable, expected
):
    monkeypatch.setenv("UFCMIL_TORCH_INDEX", variable)
    assert install(vendor) == expected


def test_an_index_that_is_out_of_reach_is_said_and_passed_over(install, capsys):
    assert install("0x8086", reachable=False) == [CPU_INDEX, "usual"]
    assert "may be 4 GB larger" in capsys.readouterr().out


def test_a_torch_that_is_already_there_stays(install, tmp_path):
    (tmp_path / "lib" / "python3" / "site-packages" / "torch").mkdir(parents=True)
    assert install("0x8086") == ["usual"]
