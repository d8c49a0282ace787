"""The words for a reader's nodes and deposits, in the window and in reports."""

from collections.abc import Sequence

from ...base import units
from ...reviews.cases.counting import NodeCounter
from ...reviews.marks.findings import OUTSIDE, Deposit, SlideNode
from ...reviews.marks.rulers import ruler_px
from ...reviews.node_count import (
    EXTENSION,
    CountedDeposit,
    CountedNode,
    NodeCount,
    NodeName,
    NodeState,
    count_foci,
)
from ...reviews.review import UNSURE
from ...reviews.sign_out import ReportFindings
from .vocabulary import capitalised

_MUCH_FURTHER = 1.25
SIZE_RULES = (
    "A size is the greatest extent of one deposit, across any narrow gaps in it. Separate deposits "
    "are not added up. Up to 0.2 mm are isolated tumour cells, which do not make a node positive. "
    "Up to 2 mm is a micrometastasis, and over 2 mm a macrometastasis. Tumour outside nodes is not "
    "in the count of nodes, and is not classified here."
)
_FINDINGS = {
    NodeState.NEGATIVE: "Negative",
    NodeState.ISOLATED_CELLS: "Isolated tumour cells only",
    NodeState.UNDETERMINED: "Undetermined",
    NodeState.MICROMETASTASIS: "Positive: micrometastasis",
    NodeState.MACROMETASTASIS: "Positive: macrometastasis",
}


def lead_of(findings: ReportFindings) -> tuple[str, str]:
    """Return a report's headline, and the lines below it."""
    diagnosis, counts = findings.label(findings.diagnosis), findings.counts
    if findings.count.nodes:
        headline, lines = findings.count.headline, counts[1:] or (diagnosis,)
    else:
        headline, lines = diagnosis or "No diagnosis yet", ("; ".join(counts),)
    return headline, "\n".join(f"{capitalised(each)}." for each in lines if each)


def node_names(node: CountedNode, slides: Sequence[str]) -> str:
    """Name a node on each slide that shows it. A slide's name must not read as a diagnosis."""
    names = (f"node {each.number} on slide “{slides[each.slide]}”" for each in node.names)
    return capitalised(" = ".join(names))


def node_table(count: NodeCount, slides: Sequence[str]) -> list[Sequence[str]]:
    """Return a header, a row for each node, and rows for the tumour that lies in none."""
    rows: list[Sequence[str]] = [("Node", "Finding", "Size", "Extranodal extension")]
    for node in count.nodes:
        extension = EXTENSION[node.extension] if node.is_positive or node.extension else ""
        finding = _FINDINGS[node.state]
        rows.append((node_names(node, slides), finding, _largest(node.deposits), extension))
    for deposits, finding in (
        (count.outside, "Tumour, not in a node"),
        (count.unassigned, "Tumour not yet placed in a node"),
    ):
        for slide in sorted({each.slide for each in deposits}):
            own = [each for each in deposits if each.slide == slide]
            rows.append((f"Elsewhere on slide “{slides[slide]}”", finding, _largest(own), ""))
    return rows


def name_on(counter: NodeCounter, slide: int, name: NodeName) -> str:
    """Name a node as it is known on a slide: by its number there, if it has one."""
    counted = counter.count.node_named(name)
    name = next((each for each in (counted.names if counted else ()) if each.slide == slide), name)
    return f"node {name.number}" + f" of {counter.slides[name.slide].name}" * (name.slide != slide)


def describe_node(counter: NodeCounter, slide: int, node: SlideNode) -> str:
    """Give a node's number, any node that it is joined to, and any tumour in it."""
    counted, text = counter.count.node_named(NodeName(slide, node.number)), f"Node {node.number}"
    if counted is None:
        return f"{text}: not counted"
    if others := [each for each in counted.names if each.slide != slide]:
        text += f" = node {others[0].number} of {counter.slides[others[0].slide].name}"
    return f"{text}: {counted.deposits[0].state.label}" if counted.deposits else text


def slide_diagnosis(findings: ReportFindings, slide: int) -> str:
    """Word a slide's diagnosis. Isolated tumour cells are neither positive nor negative."""
    count, answer = findings.count, findings.slides[slide].answer
    states = {e.state for node in count.nodes for e in node.deposits if e.slide == slide}
    others = any(each.slide == slide for each in (*count.outside, *count.unassigned))
    if states == {NodeState.ISOLATED_CELLS} and not others and answer not in ("", UNSURE):
        return _FINDINGS[NodeState.ISOLATED_CELLS]
    return findings.label(answer) or "not read"


def makes_positive(counter: NodeCounter, slide: int, deposit: Deposit) -> bool:
    """Whether confirming a proposed deposit would add a positive node to the count."""
    home, size_um = counter.home_of(slide, deposit), deposit.size_um(counter.slides[slide].mpp)
    node = counter.count.node_named(home) if isinstance(home, NodeName) else None
    is_metastasis = NodeState.of_size(size_um) >= NodeState.MICROMETASTASIS
    return bool(node and is_metastasis and not node.is_positive)


def describe_span(deposit: Deposit, mpp: float | None) -> str:
    """What to add to a size if the outline reaches much further, as one of several foci does."""
    if mpp and deposit.span_px > _MUCH_FURTHER * ruler_px(deposit.ruler):
        return f"; the whole outline spans {units.format_size(deposit.span_px * mpp)}"
    return ""


def describe_deposit(counter: NodeCounter, slide: int, deposit: Deposit) -> str:
    """Give a deposit's size; and in a case with nodes, its node and its size class."""
    mpp, home = counter.slides[slide].mpp, counter.home_of(slide, deposit)
    parts = [deposit.describe_size(mpp)]
    if isinstance(home, NodeName):
        node, state = name_on(counter, slide, home), NodeState.of_size(deposit.size_um(mpp))
        is_decisive = makes_positive(counter, slide, deposit)
        parts += [f"would make {node} positive"] if is_decisive else [node, state.label]
        parts += ["extranodal extension"] * bool(deposit.extension)
    elif counter.count.nodes:
        parts.append("outside nodes" if home == OUTSIDE else "in which node?")
    return ", ".join(parts)


def _largest(deposits: Sequence[CountedDeposit]) -> str:
    if not deposits:
        return ""
    return deposits[0].size + f" (largest of {count_foci(len(deposits))})" * (len(deposits) > 1)
