"""Nodes and deposits add up to a count by the rules of a report. The values are worked by hand."""

import json
import random
import re
from dataclasses import replace

import numpy as np
import pytest
import shapely
from PIL import Image, ImageColor
from scipy import ndimage
from support import CLASSES, read_csv, review_of, ufcmil, write_with_result

from napari_ufcmil.base import units
from napari_ufcmil.base.errors import UfcmilError
from napari_ufcmil.base.progress import no_progress
from napari_ufcmil.reports.cases import signing
from napari_ufcmil.reports.cases.pictures import report_pictures
from napari_ufcmil.reports.drawing import with_outlines
from napari_ufcmil.reports.geojson import write_findings
from napari_ufcmil.reports.sketch import Sketch
from napari_ufcmil.reports.wording.findings import describe_deposit, describe_span
from napari_ufcmil.results.regions import Region
from napari_ufcmil.reviews import node_edits
from napari_ufcmil.reviews.cases.agreement import agreements, differences
from napari_ufcmil.reviews.cases.counting import NodeCounter, ReadSlide, has_only_isolated_cells
from napari_ufcmil.reviews.events import as_change
from napari_ufcmil.reviews.marks.findings import (
    DEPOSIT_COLOUR,
    OUTSIDE,
    Deposit,
    Section,
    slide_nodes,
)
from napari_ufcmil.reviews.marks.strokes import Stroke, StrokeKind
from napari_ufcmil.reviews.review import Review
from napari_ufcmil.reviews.storage.log_format import read_review_file
from napari_ufcmil.worklist.checklist import deciding
from napari_ufcmil.worklist.reviewed_folder import load_reviewed_folder

# Each test slide has 0.5 µm/px. Its nodes are squares of 5 mm, one below the other.
SIDE, STEP = 10_000, 12_000


def square(number):
    return shapely.box(0, (number - 1) * STEP, SIDE, (number - 1) * STEP + SIDE)


def deposit(node, mm, /, **said):
    """A deposit of that size in a node; or, for node 0, beside the nodes."""
    x, y = (100, (node - 1) * STEP + 500) if node else (2 * SIDE, 0)
    return Deposit((x, y, x + 2000 * mm, y), **said)


def slide(name, nodes, *deposits, **said):
    sections = tuple(Section.around(square(n + 1), name) for n in range(nodes))
    own = {"verdict": "tumour" if deposits else "normal", "classes": CLASSES} | said
    return Review(sections=sections, nodes_listed=True, deposits=deposits, **own)


def counter(*reviews):
    return NodeCounter([ReadSlide(n, n, 0.5, e) for n, e in zip("abcdef", reviews, strict=False)])


def summary(*reviews):
    return "; ".join(counter(*reviews).count.summary)


def joined(review, number, other, other_number):
    own, others = (slide_nodes(each.sections) for each in (review, other))
    return node_edits.joining_node(review, own[number - 1], others[other_number - 1].ids)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("UFCMIL_DATA", str(tmp_path / "data"))
    (folder := tmp_path / "slides").mkdir()
    return folder


def store(folder, reader, *reviews):
    for name, review in zip("abcdef", reviews, strict=False):
        if not (path := folder / f"{name}.tiff").exists():
            write_with_result(path, 0.9)
        review_of(path, reader).update(
            lambda old, new=review: replace(new, patient="p", sign_outs=old.sign_outs)
        )
    (case,) = load_reviewed_folder(folder, None, None, None, reader, no_progress).worklist.cases()
    return case


def sign(case, **options):
    signing.require_signable(case)
    signing.sign_out(case, "", **options)
    case.entries[0].store.saver.flush()


def seven_sections_and_a_cytokeratin():
    a = slide("a", 3, deposit(1, 4.6), deposit(1, 0.3), block="A1")
    b = slide("b", 2, deposit(2, 0.9), block="A2")
    c = joined(slide("c", 2, block="A3"), 1, b, 1)
    stained = deposit(2, 0.12, node=c.sections[1].ids[0])
    return a, b, c, slide("d", 0, stained, block="A3", stain="Cytokeratin")


def test_a_report_leads_with_nodes_and_ends_with_two_lines_of_the_model(folder, tmp_path):
    a, *others = seven_sections_and_a_cytokeratin()
    across_a_node = (0, 0, 10_564, 0)
    sign(store(folder, "Ana", replace(a, rulers=(across_a_node,)), *others), no_extension=True)
    out = tmp_path / "out"
    assert ufcmil("reviews", folder, "--out", out) == 0
    html = (out / "reports" / "p.html").read_text("utf-8")
    lines = [re.sub("<.*?>", "", e).strip() for e in re.findall("(?s)<p .*?</p>", html)]
    assert lines[:2] == [
        "2 of 6 lymph nodes positive",
        "Largest deposit 4.6 mm (macrometastasis).\nIsolated tumour cells in 1 more.\n"
        "Extranodal extension absent.",
    ]
    assert "<td>Node 1 on slide “b” = node 1 on slide “c”</td><td>Negative</td>" in html
    assert "<td>d</td><td>A3</td><td>Cytokeratin</td><td>Isolated tumour cells only</td>" in html
    assert html.partition("s opinion</h2>")[2].count("<p") == 2
    assert not re.search("not ruled out|to check|Calibrate…|needs review", html, re.IGNORECASE)
    (row,) = read_csv(out / "case_reviews.csv")
    assert [row[name] for name in ("largest_focus_mm", *list(row)[-8:])] == [
        *("4.6", "6", "2", "1", "0", "macrometastasis", "absent", "0", "d")
    ]
    wanted = ("slide_id", "node", "node_state", "length_mm", "size_class")
    assert [tuple(each[name] for name in wanted) for each in read_csv(out / "findings.csv")] == [
        ("a", "1", "macrometastasis", "4.6", "macrometastasis"),
        ("a", "1", "macrometastasis", "0.3", "micrometastasis"),
        ("a", "2", "negative", "", ""),
        ("a", "3", "negative", "", ""),
        ("b", "4", "negative", "", ""),
        ("b", "5", "micrometastasis", "0.9", "micrometastasis"),
        ("d", "6", "isolated tumour cells", "0.12", "isolated tumour cells"),
    ]


@pytest.mark.parametrize(
    ("mm", "said"),
    [
        (0.2, "0 of 1 lymph node positive; largest deposit 0.20 mm (isolated tumour cells)"),
        (0.2004, "1 of 1 lymph node positive; largest deposit 0.201 mm (micrometastasis)"),
        (2.0, "1 of 1 lymph node positive; largest deposit 2.00 mm (micrometastasis)"),
        (2.03, "1 of 1 lymph node positive; largest deposit 2.03 mm (macrometastasis)"),
    ],
)
def test_no_size_is_rounded_across_a_limit(mm, said):
    assert summary(slide("a", 1, deposit(1, mm))).startswith(said)


def test_every_written_size_is_in_the_class_of_the_true_one():
    for microns in np.random.default_rng(0).normal((200, 2000), (3, 40), (500, 2)).ravel():
        written = 1000 * float(units.format_size(microns).removesuffix(" mm"))
        assert (written > 200, written > 2000) == (microns > 200, microns > 2000)
        assert abs(written - microns) <= 50


def test_deposits_are_not_added_up_and_tumour_outside_makes_no_node_positive():
    review = slide("a", 2, deposit(1, 0.15), deposit(1, 0.19), deposit(0, 5))
    assert summary(review) == (
        "0 of 2 lymph nodes positive; largest deposit in a node 0.19 mm (isolated tumour cells); "
        "1 node with isolated tumour cells only; tumour outside nodes: 1 focus, 5.0 mm"
    )
    assert not counter(slide("a", 1, deposit(1, 3, node=OUTSIDE))).count.positive


@pytest.mark.parametrize(
    ("first", "second", "said"),
    [
        (None, False, "not stated, and so not excluded"),
        (False, False, "absent"),
        (None, True, "present"),
    ],
)
def test_extension_is_absent_only_if_that_was_said_of_every_metastasis(first, second, said):
    deposits = deposit(1, 3, extension=first), deposit(2, 1, extension=second), deposit(2, 0.1)
    assert summary(slide("a", 2, *deposits)).endswith(f"extranodal extension {said}")


def test_a_second_level_adds_no_nodes_and_its_deposit_must_be_given_one():
    first, second = slide("a", 3, block="A1"), slide("b", 2, deposit(2, 1), block=" a1 ")
    assert len(counter(first, replace(second, block="A2")).count.nodes) == 5
    assert summary(first, second).endswith("tumour not yet placed: 1 focus, 1.00 mm")
    assert "A deposit on b needs its node" in next(counter(first, second).open_questions())
    settled = counter(first, joined(second, 2, first, 3))
    assert [each.is_positive for each in settled.count.nodes] == [False, False, True]
    assert not [*settled.open_questions()]


def test_the_count_does_not_depend_on_the_order_of_the_slides():
    slides = [
        ReadSlide(n, n, 0.5, e)
        for n, e in zip("abcd", seven_sections_and_a_cytokeratin(), strict=True)
    ]
    expected = NodeCounter(slides).count.summary
    for seed in range(12):
        assert NodeCounter(random.Random(seed).sample(slides, 4)).count.summary == expected


MARK = Stroke.around(StrokeKind.LESION, shapely.box(0, STEP, 900, STEP + 900))


@pytest.mark.parametrize(
    ("review", "headline", "cause"),
    [
        (slide("a", 2, verdict="tumour"), "0 of 2 lymph nodes positive, 2 undet", "has no deposit"),
        (
            slide("a", 2, deposit(1, 1), deposit(2, 0.1), strokes=(MARK,)),
            "1 of 2 lymph nodes positive, 1 undet",
            "marked in node 2 of a",
        ),
        (slide("a", 1, deposit(1, 1), strokes=(MARK,)), "1 of 1", "marked outside the nodes of a"),
        (slide("a", 2, deposit(1, 1), verdict="normal"), "1 of 2", "called negative"),
        (
            slide("a", 2, deposit(1, 1), strokes=(MARK,)),
            "1 of 2 lymph nodes positive, 1 undet",
            "marked in node 2 of a",
        ),
        (
            slide("a", 2, deposit(1, 1, wkt=shapely.box(0, 0, SIDE, 2 * STEP).wkt)),
            "1 of 2 lymph nodes positive, 1 undet",
            "marked in node 2 of a",
        ),
    ],
)
def test_a_count_that_contradicts_the_review_cannot_be_signed(folder, review, headline, cause):
    case = store(folder, "Ana", review)
    assert case.own.counts[0].startswith(headline)
    with pytest.raises(UfcmilError, match=cause):
        sign(case)


def test_the_nodes_of_an_unsure_slide_or_stain_are_not_called_negative():
    unsure = {"verdict": None, "unsure": True}
    a, b = slide("a", 2, block="A1"), slide("b", 1, block="A2")
    stain = slide("c", 0, block="A2", stain="Cytokeratin", **unsure)
    assert summary(replace(a, **unsure), b) == "0 of 3 lymph nodes positive, 2 undetermined"
    assert summary(a, b, stain) == "0 of 3 lymph nodes positive, 1 undetermined"


def test_nodes_are_added_split_joined_separated_and_removed():
    def areas(review):
        return [round(each.shape.area / SIDE**2, 2) for each in slide_nodes(review.sections)]

    review = node_edits.adding_node(slide("a", 1), square(2))
    review = node_edits.splitting_nodes(review, shapely.LineString([(-9, 3000), (SIDE + 9, 3000)]))
    assert areas(review) == [0.3, 0.7, 1]
    assert node_edits.splitting_nodes(review, shapely.LineString([(-9, 9), (99, 9)])) == review
    assert areas(both := joined(review, 3, review, 1)) == [1.3, 0.7]
    assert areas(node_edits.separating_node(both, slide_nodes(both.sections)[0])) == [0.3, 0.7, 1]
    assert areas(node_edits.adding_node(review, square(1))) == [1, 1]
    assert areas(node_edits.removing_sections(review, review.sections[:2])) == [1]


def test_two_windows_that_redraw_one_node_count_it_once(folder):
    store(folder, "Ana", slide("a", 1))
    windows = [review_of(folder / "a.tiff", "Ana") for _ in range(2)]
    for n, window in enumerate(windows, 1):
        window.update(lambda review, n=n: node_edits.adding_node(review, square(1).buffer(n * 50)))
    merged = review_of(folder / "a.tiff", "Ana").review
    assert (len(merged.sections), len(slide_nodes(merged.sections))) == (2, 1)


def test_a_deposit_lasts_as_long_as_the_mark_that_it_came_from():
    region = Region(shapely.box(0, 0, 600, 800), "place")
    confirmed = deciding(slide("a", 1), region, True, Deposit.within(region.outline, region.key))
    assert [each.size_um(0.5) for each in confirmed.deposits] == [500]
    assert not any(deciding(confirmed, region, said).deposits for said in (False, None))
    assert node_edits.removing_deposit(confirmed, confirmed.deposits[0]) == slide("a", 1)
    for top, sizes in ((0, []), (450, [375])):
        clean = Stroke.around(StrokeKind.NOT_LESION, shapely.box(-9, top, 609, 809))
        assert [e.size_um(0.5) for e in node_edits.redrawing(confirmed, [clean]).deposits] == sizes
    for side, sizes in ((60, [500]), (1200, [1000])):
        stroke = Stroke.around(StrokeKind.LESION, shapely.box(0, 0, side, side * 4 / 3))
        drawn = node_edits.redrawing(confirmed, [stroke])
        assert [each.size_um(0.5) for each in drawn.deposits] == sizes
    assert not drawn.drawing([], [stroke]).deposits


def test_a_ruler_is_a_size_only_once_the_reader_says_so():
    crossing, apart = (500, 0, 500, 3000), (0, STEP + 9, 800, STEP + 9)
    review = slide("a", 2, deposit(1, 0.5), rulers=(crossing, apart))
    assert counter(review).count.largest.size_um == 500
    for ruler in review.rulers:
        review = node_edits.measuring_deposit(review, ruler)
    sizes = [[each.size_um for each in node.deposits] for node in counter(review).count.nodes]
    assert (sizes, review.rulers) == ([[1500], [400]], ())


@pytest.mark.parametrize(
    ("review", "change"),
    [
        (slide("a", 2, deposit(1, 2.5)), "“1.00 mm in node 1” to “2.5 mm in node 1”"),
        (slide("a", 2, deposit(2, 1)), "“1.00 mm in node 1” to “1.00 mm in node 2”"),
        (slide("a", 2, deposit(1, 1), deposit(0, 1)), "none to “1.00 mm outside nodes”"),
        (slide("a", 2, deposit(1, 1, extension=True)), "node 1, extension present”"),
    ],
)
def test_a_change_to_the_findings_needs_an_amendment(folder, review, change):
    sign(store(folder, "Ana", slide("a", 2, deposit(1, 1))))
    (changed,) = store(folder, "Ana", review).own.unsigned_changes
    assert change in changed


@pytest.mark.parametrize(
    ("second", "tally"),
    [
        (slide("a", 3, deposit(1, 1.9)), None),
        (slide("a", 3, deposit(1, 2.1)), "3 nodes, 1 macrometastasis"),
        (slide("a", 2, deposit(1, 1)), "2 nodes, 1 micrometastasis"),
        (slide("a", 3, deposit(1, 1), deposit(2, 0.5)), "3 nodes, 2 micrometastasis"),
    ],
)
def test_readers_differ_if_a_count_or_a_size_class_does(folder, second, tally):
    store(folder, "Ana", slide("a", 3, deposit(1, 1)), slide("b", 1))
    case = store(folder, "Bo", second, slide("b", 1))
    by_slide, by_case, *with_model = agreements([case])
    assert (by_slide.agreed, by_case.agreed) == ((1, 0) if tally else (2, 1))
    assert [each.agreed for each in with_model if each.unit == "slides"] == [1, 1]
    between = [each.answers["Bo"] for each in differences([case]) if each.between_readers]
    assert between == [f"tumour ({tally})"] * bool(tally)


def test_a_count_that_was_changed_after_seeing_another_is_not_the_blind_one(folder):
    store(folder, "Ana", slide("a", 3, deposit(1, 1)))
    store(folder, "Bo", slide("a", 2, deposit(1, 1)))
    case = store(folder, "Bo", slide("a", 3, deposit(1, 1), sighted=True))
    assert not case.own.findings.blind
    assert (case.disputed, agreements([case])[0][3:6]) == (set(), (1, 0, 1))


@pytest.mark.parametrize("ruler", [(4000, 4000, 4300, 4000), (200, 200, 500, 200)])
def test_measuring_a_small_focus_never_shrinks_a_large_deposit(ruler):
    crescent = Deposit.within(square(1) - shapely.box(1000, 1000, 2 * SIDE, 2 * SIDE), "")
    review = node_edits.measuring_deposit(slide("a", 1, crescent), ruler)
    assert [round(each.size_um) for each in counter(review).count.nodes[0].deposits] == [7071, 150]


def test_an_edited_outline_keeps_what_was_said_of_its_deposit():
    drawn = node_edits.redrawing(slide("a", 2), [MARK])
    said = replace(drawn.deposits[0], extension=True, node=drawn.sections[0].ids[0])
    wider = Stroke.around(StrokeKind.LESION, MARK.shape.buffer(10))
    (now,) = node_edits.redrawing(replace(drawn, deposits=(said,)), [wider], [MARK]).deposits
    assert (now.mark, now.extension, now.node) == (wider.id, True, said.node)


def test_a_deposit_whose_chosen_node_is_gone_goes_to_no_other():
    a = slide("a", 1)
    b, stain = joined(slide("b", 1), 1, a, 1), deposit(0, 3, node=a.sections[0].ids[0])
    c = slide("c", 0, stain, stain="Cytokeratin")
    assert counter(a, b, c).count.headline == "1 of 1 lymph node positive"
    split = node_edits.splitting_nodes(a, shapely.LineString([(-9, 3000), (SIDE + 9, 3000)]))
    for changed in (split, node_edits.separating_node(a, slide_nodes(a.sections)[0])):
        assert "A deposit on c needs its node" in next(counter(changed, b, c).open_questions())


@pytest.mark.parametrize("order", [1, -1])
def test_no_level_overrules_what_the_reader_corrected_on_another(order):
    a, b = slide("a", 3, block="A1"), slide("b", 3, block="A1")
    halves = joined(a, 1, a, 2)
    assert "shows more nodes" in next(counter(*[halves, b][::order]).open_questions())
    for other, nodes in ((joined(b, 1, b, 2), 2), (replace(b, nodes_checked=True), 3)):
        settled = counter(*[halves, other][::order])
        assert (len(settled.count.nodes), [*settled.open_questions()]) == (nodes, [])
    c = joined(slide("c", 1, block="A2"), 1, a, 1)
    assert len(counter(*[a, b, c][::order]).count.nodes) == 3
    assert "not counted" in next(counter(a, replace(b, nodes_checked=True), c).open_questions())


def test_moving_a_stained_deposit_to_another_node_needs_an_amendment(folder):
    a = slide("a", 2)
    stains = [slide("b", 0, deposit(0, 1, node=e.ids[0]), stain="Cytokeratin") for e in a.sections]
    sign(store(folder, "Ana", a, stains[0]))
    (changed,) = store(folder, "Ana", a, stains[1]).own.unsigned_changes
    assert changed.endswith("to “1.00 mm in node 2 of another slide”")


def test_a_deposit_stays_one_through_undo_and_through_two_windows(folder):
    first = slide("a", 1, large := deposit(1, 2.5))
    smaller = replace(first, deposits=(replace(large, ruler=deposit(1, 1.8).ruler),))
    ticked = node_edits.stating_extension(smaller, smaller.deposits, False)
    assert as_change(smaller, first)(ticked).deposits == (large,)
    assert not as_change(first, slide("a", 1))(ticked).deposits
    store(folder, "Ana", first)
    one, other = (review_of(folder / "a.tiff", "Ana") for _ in range(2))
    one.update(as_change(first, smaller))
    other.update(lambda review: node_edits.stating_extension(review, [large], True))
    assert review_of(folder / "a.tiff", "Ana").review.deposits == (replace(large, extension=True),)


def test_a_negative_slide_without_nodes_has_no_focus():
    assert counter(slide("a", 0, deposit(0, 3), verdict="normal")).count.summary == []


@pytest.mark.parametrize(
    ("old", "new"),
    [("2100.0, 500", "100.0, 500"), ("2100.0, 500", "1e12, 500"), ('"mpp": 0.5', '"mpp": -1')],
)
def test_a_damaged_sign_out_is_reported(folder, old, new):
    sign(store(folder, "Ana", slide("a", 1, deposit(1, 1.0))))
    (log,) = (e for e in folder.glob("*/*.jsonl") if "sign_outs" in e.read_text("utf-8"))
    assert old in log.read_text("utf-8")
    log.write_text(log.read_text("utf-8").replace(old, new, 1), "utf-8")
    assert "cannot be read whole" in read_review_file(log).problem


def test_qupath_gets_nodes_and_deposits_with_their_measurements(tmp_path):
    review = slide("a", 1, Deposit.within(shapely.box(100, 100, 700, 900), ""))
    write_findings(path := tmp_path / "a.geojson", (100, 0), counter(review), 0)
    node, outline, ruler = json.loads(path.read_text("utf-8"))["features"]
    assert node["properties"]["name"] == "Node 1: micrometastasis"
    assert node["properties"]["measurements"] == {"Extent mm": 7.071, "Area mm^2": 25}
    assert outline["properties"]["measurements"] == {"Extent mm": 0.5, "Area mm^2": 0.12}
    assert shapely.geometry.shape(outline["geometry"]).bounds == (0, 100, 600, 900)
    assert shapely.geometry.shape(ruler["geometry"]).length == 1000


def test_a_picture_shows_tumour_as_outside_the_nodes_where_the_count_does(folder):
    focus = Deposit.within(shapely.box(100, 100, 400, 300), "")
    case = store(folder, "Ana", slide("a", 1, focus), slide("b", 0, focus))
    pictures, _ = report_pictures(case, case.own, case.own.findings, None)
    is_orange = {caption: (pixels == (213, 94, 0)).all(-1).any() for pixels, caption in pictures}
    assert is_orange == {
        "Slide “a”": True,
        "Slide “b”": False,
        "Node 1 on slide “a”: isolated tumour cells, 0.18 mm": True,
        "Slide “b”: tumour outside nodes, 0.18 mm": False,
    }


@pytest.mark.parametrize(
    "ruler", [(200, 400, 800, 300), (500, 200, 500, 790), (450, 400, 550, 400)]
)
def test_no_label_in_a_picture_covers_a_deposit(ruler):
    line, tumour = shapely.LineString(np.reshape(ruler, (2, 2))), (200, 0, 200)
    # The second is where the node's label would be.
    shapes = line.buffer(60, cap_style="flat"), shapely.box(60, 60, 130, 90)
    own = Deposit(ruler, shapes[0].wkt), Deposit((60, 75, 130, 75), shapes[1].wkt)
    node = Section.around(shapely.Polygon([(100, 100), (990, 150), (990, 790), (50, 790)]), "")
    picture = np.full((800, 1000, 3), tumour, np.uint8)
    review = Review(sections=(node,), deposits=own)
    drawn = with_outlines(picture, (0, 0, 1000, 800), 0.5, review=review)
    rows, columns = np.indices(drawn.shape[:2])
    for each in own:
        lines = shapely.union_all(
            [e.buffer(14) for e in (each.shape.geoms[1], node.shape.boundary)]
        )
        inside = shapely.contains_xy(each.outline.buffer(-5) - lines, columns, rows)
        assert (drawn[inside] == tumour).all()
    labelled = ndimage.binary_erosion((drawn == ImageColor.getrgb(DEPOSIT_COLOUR)).all(-1), None, 3)
    assert labelled[150:].any()


def test_a_proposal_says_when_it_would_make_its_node_positive():
    case = counter(slide("a", 2, deposit(1, 1)))
    proposed = deposit(2, 0.3), deposit(2, 0.1), deposit(1, 0.3), deposit(2, 0.3, node=OUTSIDE)
    assert [describe_deposit(case, 0, each) for each in proposed] == [
        "0.30 mm, would make node 2 positive",
        "0.10 mm, node 2, isolated tumour cells",
        "0.30 mm, node 1, micrometastasis",
        "0.30 mm, outside nodes",
    ]


def test_an_outline_that_reaches_far_beyond_its_ruler_gives_its_span():
    foci = [shapely.box(0, 0, 2000, 1), shapely.box(3000, 0, 4800, 1)]
    parted, single = (Deposit.within(shapely.union_all(each), "") for each in (foci, foci[:1]))
    assert parted.describe_size(0.5) == single.describe_size(0.5) == "1.00 mm"
    assert describe_span(parted, 0.5).endswith("spans 2.4 mm")
    assert describe_span(single, 0.5) == describe_span(parted, None) == ""


def test_an_amendment_tells_a_further_node_from_changed_deposits(folder):
    whole = slide("a", 4, deposit(2, 2.1), deposit(3, 0.15), deposit(4, 3.9))
    sign(store(folder, "Ana", replace(whole, sections=whole.sections[:1] + whole.sections[2:])))
    assert store(folder, "Ana", whole).own.unsigned_changes == [
        "a has 4 nodes instead of 3",
        "the deposits of its node 2 are now under node 3",
        "the deposits of its node 3 are now under node 4",
        "a deposit of a changed from “2.1 mm outside nodes” to “2.1 mm in node 2”",
        "the count changed from “1 of 3 lymph nodes positive” to “2 of 4 lymph nodes positive”",
    ]


@pytest.mark.parametrize(
    ("mpp", "said"), [(3.89, "2.5x"), (1.94, "5x"), (0.486, "20x"), (0.3, "33x"), (16, "0.62x")]
)
def test_a_scale_near_an_objectives_takes_its_name(mpp, said):
    assert units.format_magnification(mpp) == said


def test_a_scale_bar_has_its_stated_length():
    sketch = Sketch(np.asarray(Image.new("RGB", (1000, 500), "grey")), (0, 0, 8000, 4000))
    sketch.scale_bar(0.5)  # the picture is 4 mm wide, so its bar is 1 mm
    assert (np.asarray(sketch.image)[-12] == 0).all(-1).sum() == 250


def test_an_outline_carried_from_a_stain_needs_no_second_measurement():
    def outlined(node, mm, carried="a cluster"):
        x, y, right, _ = deposit(node, mm).ruler
        return (Stroke(StrokeKind.LESION, shapely.box(x, y, right, y + 50).wkt, carried=carried),)

    def questions(strokes, on_stain, block=""):
        he = slide("a", 2, verdict="tumour", strokes=strokes, block="A1")
        node = he.sections[0].ids[0] if on_stain else OUTSIDE
        stain = slide("b", 0, deposit(1, 1, node=node), stain="Cytokeratin", block=block)
        return " ".join(counter(he, stain).open_questions())

    assert questions(outlined(1, 1), 1) == questions(outlined(0, 1), 0) == ""
    assert "a is called positive, and has no deposit" in questions((), 1)
    assert "a is called positive, and has no deposit" in questions(outlined(1, 1), 1, "B1")
    assert "outside the nodes of a" in questions(outlined(0, 1, carried=""), 0)
    assert "marked in node 2 of a" in questions(outlined(2, 1), 1)
    assert "marked in node 1 of a" in questions(outlined(1, 3), 1)
    assert "outside the nodes of a" in questions(outlined(0, 1), 1)


def test_an_outline_on_a_stain_never_passes_for_its_clusters_size():
    def drawn(review, mm, region=""):
        stroke = Stroke.around(StrokeKind.LESION, shapely.box(0, 0, 2000 * mm, 100))
        return node_edits.redrawing(review, [stroke], [], region, on_stain=True)

    def asks(stain):
        return "outlined on b, and has no size" in " ".join(counter(he, stain).open_questions())

    he, stain = slide("a", 1), slide("b", 1, stain="Cytokeratin")
    cluster = Region(shapely.box(0, 0, 1200, 100), "stained")
    whole = Deposit.within(cluster.outline, cluster.key)
    confirmed = deciding(stain, cluster, True, whole)
    assert (drawn(stain, 0.15).deposits, drawn(confirmed, 0.45).deposits) == ((), (whole,))
    assert [*map(asks, (drawn(stain, 0.15), drawn(confirmed, 0.45), drawn(confirmed, 3)))] == [
        1,
        0,
        1,
    ]
    redrawn = drawn(confirmed, 0.15, cluster.wkt)
    assert [each.size_um(0.5) for each in redrawn.deposits] == pytest.approx([158], abs=1)
    assert (redrawn.decision(cluster), asks(redrawn)) == ("redrawn", False)
    # A node that was drawn on the stain does not put all else outside the nodes.
    assert counter(he, stain).home_of(1, deposit(0, 1)) == ""


def test_only_isolated_cells_in_a_node_go_with_a_negative_slide():
    marked = [deposit(1, 0.1), deposit(1, 0.3), deposit(0, 0.1), deposit(1, 0.1, node=OUTSIDE)]
    allowed = [has_only_isolated_cells(slide("a", 1, each), 0.5) for each in marked]
    assert allowed == [True, False, False, False]
    assert not has_only_isolated_cells(slide("a", 1, marked[0]), None)
    assert not has_only_isolated_cells(slide("a", 1, marked[0]).deciding(square(1).wkt, True), 0.5)
