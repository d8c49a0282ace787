"""Seeded properties of the table, settings and annotation readers: right, or refused by name."""

import csv
import io
import json
from pathlib import Path

import openpyxl
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

from napari_ufcmil.base.errors import UfcmilError
from napari_ufcmil.results.outlines import split_outline
from ufcmil_train.cohort.annotations.folder import read_outlines
from ufcmil_train.cohort.label_table.rows import read_labels
from ufcmil_train.settings_file import _as_typed, read_settings

seeded = settings(max_examples=120, derandomize=True, deadline=None)
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252"]
NEWLINES = ["\n", "\r\n"]
IDS = st.sampled_from(["007", "1e5", "Zoë 2", "A.DX1.9f", "a,b", "a;b", 'say "a"', "3-4", "TRUE"])
ROWS = st.lists(
    st.tuples(IDS, IDS, st.sampled_from(["normal", "tumour"]), st.sampled_from([None, 0.25, 1.0])),
    min_size=1,
    max_size=5,
)


@seeded
@given(rows=ROWS, data=st.data())
def test_a_table_reads_the_same_however_it_was_saved(tmp_path_factory, rows, data):
    def draw(*choices):
        return data.draw(st.sampled_from(choices))

    form, order = draw(",", ";", "\t", "xlsx"), data.draw(st.permutations(range(5)))
    pad, case, comma = draw("", " ", "\xa0"), draw(str, str.upper, str.title), draw(".", ",")
    table = [[case(title) for title in ("slide_id", "patient id", "label", "mpp", "note")]]
    table += [[*row[:3], str(row[3] or "").replace(".", comma), "a, b; c"] for row in rows]
    lines = [[f"{pad}{row[n]}{pad}" for n in order] for row in table]
    lines.insert(draw(0, 1, len(lines)), draw([], [""] * 5))
    lines = draw([], [["Cohort, 2026"], []]) + lines
    path = tmp_path_factory.getbasetemp() / "table"
    if form == "xlsx":
        workbook = openpyxl.Workbook()
        for line in lines:
            workbook.active.append(line)
        workbook.save(path)
    else:
        text, quoting = io.StringIO(), draw(csv.QUOTE_MINIMAL, csv.QUOTE_ALL)
        ending = draw(*NEWLINES)
        csv.writer(text, delimiter=form, quoting=quoting, lineterminator=ending).writerows(lines)
        path.write_bytes(text.getvalue().encode(draw(*ENCODINGS)))
    assert [(r.slide, r.patient, r.label, r.mpp) for r in read_labels(path)] == rows


def settings_in(path):
    return {key: _as_typed(path, key, value) for key, value in read_settings(path).items()}


def outlines_in(path):
    drawn = read_outlines(path)
    return [(each.name, each.shape.area) for outline in drawn for each in split_outline(outline)]


SQUARE = shapely.box(1.5, 2, 11.5, 12)
POINTS = "".join(
    f'<Coordinate Order="{n}" X="{x}" Y="{y}"/>\n'
    for n, (x, y) in enumerate(SQUARE.exterior.coords)
)
FEATURE = {
    "geometry": SQUARE.__geo_interface__,
    "properties": {"classification": {"name": "Tümor"}},
}
SAMPLES = {
    "a.csv": (
        "slide_id,label,mpp\nZoë,x,0.5\n",
        lambda p: [r.slide for r in read_labels(p)],
        ["Zoë"],
    ),
    "a.toml": (
        "epochs = 3\nmpps = [2, 0.5]\nnegative = 'Zoë'\n",
        settings_in,
        {"epochs": "3", "mpps": "2,0.5", "negative": "Zoë"},
    ),
    "a.geojson": (
        json.dumps({"features": [FEATURE]}, indent=1, ensure_ascii=False),
        outlines_in,
        [("Tümor", 100)],
    ),
    "a.xml": (
        '<?xml version="1.0"?>\n<ASAP_Annotations><Annotation PartOfGroup="Tümor">\n'
        f"{POINTS}</Annotation></ASAP_Annotations>",
        outlines_in,
        [("Tümor", 100)],
    ),
    "aperio.xml": (
        '<Annotations><Annotation Name="Tümor">\n<Region Type="1" NegativeROA="0">\n'
        f"{POINTS.replace('Coordinate', 'Vertex')}</Region></Annotation></Annotations>",
        outlines_in,
        [("Tümor", 100)],
    ),
    "a.ndpa": (
        "<annotations><ndpviewstate><title>Tümor</title>\n<annotation><pointlist>"
        + "".join(f"<point><x>{x}</x><y>{y}</y></point>\n" for x, y in SQUARE.exterior.coords)
        + "</pointlist></annotation></ndpviewstate></annotations>",
        outlines_in,
        [("Tümor", 100)],
    ),
}


# The encodings that each format allows.
ALLOWED = {".csv": ENCODINGS, ".toml": ENCODINGS[:2]}


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("encoding", [*ENCODINGS, "utf-16-le"])
@pytest.mark.parametrize("newline", NEWLINES)
def test_a_file_reads_the_same_in_its_formats_encodings_and_is_never_misread(
    tmp_path, name, encoding, newline
):
    text, read, expected = SAMPLES[name]
    path = tmp_path / name
    path.write_bytes(text.replace("\n", newline).encode(encoding))
    try:
        found = read(path)
    except UfcmilError as error:
        found = str(error)
    if found != expected:
        assert encoding not in ALLOWED.get(path.suffix, ENCODINGS[:-1])
        assert found.startswith(str(path))
        assert "UTF-8" in found or encoding == "utf-16-le"


@pytest.mark.parametrize("name", SAMPLES)
def test_blank_lines_at_the_top_are_ignored(tmp_path, name):
    text, read, expected = SAMPLES[name]
    (tmp_path / name).write_bytes(f"\r\n\n{text}".encode())
    assert read(tmp_path / name) == expected


@pytest.mark.parametrize("encoding", ["windows-1252", "ISO-8859-1", "UTF-16"])
def test_xml_is_read_in_the_encoding_that_it_declares(tmp_path, encoding):
    text, read, expected = SAMPLES["a.xml"]
    declared = text.replace("?>", f' encoding="{encoding}"?>')
    (tmp_path / "a.xml").write_bytes(declared.encode(encoding))
    assert read(tmp_path / "a.xml") == expected


NOISE = st.sampled_from(
    [*"\0\"'<>[]{},;\n&=-", "1e999", "NaN", "9" * 400, "[" * 3000, "\udcff", ""]
)


@settings(seeded, max_examples=400)
@given(st.sampled_from(list(SAMPLES)), st.floats(0, 1), st.integers(0, 30), NOISE)
def test_a_mangled_file_is_read_or_refused_by_name(tmp_path_factory, name, place, cut, noise):
    text, read, _ = SAMPLES[name]
    at, path = round(place * len(text)), tmp_path_factory.getbasetemp() / name
    path.write_bytes((text[:at] + noise + text[at + cut :]).encode("utf-8", "surrogateescape"))
    message = str(path)
    try:
        read(path)
    except UfcmilError as error:
        message = str(error)
    assert message.startswith(str(path))


@pytest.mark.skipif(not Path("/dev/zero").exists(), reason="needs a device file")
def test_a_device_is_not_read_for_ever():
    with pytest.raises(UfcmilError, match="not a plain file"):
        read_labels(Path("/dev/zero"))
