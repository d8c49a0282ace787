"""Writes `deposits.csv` and `nodes.csv`: what was found on a slide, before any reader's say."""

from contextlib import suppress
from pathlib import Path

from shapely.geometry.base import BaseGeometry

from ..base import units
from ..base.errors import SlideError
from ..results.proposals import propose_deposit
from ..results.regions import place_regions
from ..results.result import Result
from ..reviews.marks.findings import Section, node_holding, slide_nodes
from ..reviews.marks.rulers import ruler_px
from ..slide.slide import WholeSlide
from ..slide.tissue.deposits import greatest_extent
from ..slide.tissue.nodes import find_nodes
from ..tables.csv_file import write_csv

DEPOSITS_NAME, NODES_NAME = "deposits.csv", "nodes.csv"


def write_proposals(folder: Path, slide: WholeSlide, result: Result) -> None:
    """Write a row for each place; and for a model of lymph nodes, one for each node."""
    mpp, found = result.slide.mpp, None
    if result.card.lymph_nodes:
        with suppress(SlideError):  # too coarse a scan has no table of nodes, and keeps its result
            found = find_nodes(slide)
    nodes = slide_nodes(tuple(Section.around(each, "") for each in found or ()))
    rows, homes = [], []
    for number, region in enumerate(place_regions(result), 1):
        proposal = propose_deposit(result, region)
        homes.append(home := node_holding(proposal.ruler, nodes))
        length_mm = units.millimetres(ruler_px(proposal.ruler) * mpp)
        area_mm2 = round(units.square_millimetres(proposal.outline.area, mpp), 6)
        where = (home.number if home else "", *_centre(proposal.outline))
        rows.append((number, *where, length_mm, area_mm2, region.score))
    header = ("deposit", "node", "x", "y", "length_mm", "area_mm2", "score")
    write_csv(folder / DEPOSITS_NAME, header, rows)
    if found is not None:
        sizes = (units.millimetres(greatest_extent(each.shape) * mpp) for each in nodes)
        write_csv(
            folder / NODES_NAME,
            ("node", "x", "y", "length_mm", "deposits"),
            (
                (node.number, *_centre(node.shape), size, homes.count(node))
                for node, size in zip(nodes, sizes, strict=True)
            ),
        )


def _centre(shape: BaseGeometry) -> tuple[int, int]:
    return round(shape.centroid.x), round(shape.centroid.y)
