"""The migrations of the container that holds models, results and features."""

from dataclasses import dataclass, field

import pytest

from napari_ufcmil.base.errors import UfcmilError
from napari_ufcmil.base.file_format import Format, NewerFormatError


@dataclass
class Header:
    steps: list[str] = field(default_factory=list)


MIGRATIONS = {
    (2, 5): lambda content: content["steps"].append("2 to 5"),
    (5, 6): lambda content: content["steps"].append("5 to 6"),
}


def read_version(version, folder):
    Format("test", version, Header, "").write(folder / "file", Header(), {})
    return Format("test", 6, Header, "Make it again.", MIGRATIONS).read(folder / "file")[0]


@pytest.mark.parametrize(
    ("version", "steps"), [(2, ["2 to 5", "5 to 6"]), (5, ["5 to 6"]), (6, [])]
)
def test_migrations_lead_from_release_to_release(version, steps, tmp_path):
    assert read_version(version, tmp_path).steps == steps


@pytest.mark.parametrize("version", [1, 3, 4])
def test_a_version_without_a_migration_is_refused(version, tmp_path):
    with pytest.raises(UfcmilError, match=f"version {version}, which .* not read. Make it again."):
        read_version(version, tmp_path)


def test_a_newer_version_asks_for_an_upgrade(tmp_path):
    with pytest.raises(NewerFormatError, match="Upgrade"):
        read_version(7, tmp_path)
