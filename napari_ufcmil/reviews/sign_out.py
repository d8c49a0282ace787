"""A case's sign-out, with the content of the report that was signed."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from ..base.errors import count_with_noun
from ..base.settings import Classes
from ..base.text import normalise_name
from ..slide.decoder import Box
from ..slide.stains.names import HAEMATOXYLIN_EOSIN
from .diagnosis import diagnosis_label
from .marks.findings import Deposit, Section
from .marks.rulers import Ruler
from .marks.strokes import Stroke
from .node_count import EXTENSION, NodeCount

_COMPARED = {
    "measured": "measurements",
    "note": "note",
    "block": "block",
    "stain_name": "stain",
}


@dataclass(frozen=True)
class SlideFindings:
    """What a report says of one slide. `measured` gives the plain rulers' lengths in words."""

    name: str
    digest: str
    answer: str = ""
    note: str = ""
    mpp: float | None = None
    measured: str = ""
    rulers: tuple[Box, ...] = ()
    pictures: tuple[Box, ...] = ()
    block: str = ""
    stain: str = ""

    @property
    def stain_name(self) -> str:
        return self.stain or HAEMATOXYLIN_EOSIN


@dataclass(frozen=True)
class ReportFindings:
    """The reader's part of a report. Its fields are those of the `CaseRead` that was signed."""

    patient: str
    classes: Classes
    diagnosis: str
    counts: tuple[str, ...]
    blind: bool
    slides: tuple[SlideFindings, ...]
    absent: tuple[str, ...] = ()
    count: NodeCount = field(default_factory=NodeCount)
    of_nodes: bool = False

    def __post_init__(self) -> None:
        count = self.count
        named = [e.slide for e in count.deposits] + [e.slide for n in count.nodes for e in n.names]
        if not all(each.names for each in count.nodes) or {*named} - {*range(len(self.slides))}:
            raise ValueError("its nodes are on other slides")

    def label(self, answer: str) -> str:
        return diagnosis_label(answer, self.classes, self.of_nodes)

    def changes_since(self, earlier: "ReportFindings") -> list[str]:
        """Each difference in words. Renaming or moving a slide is not one."""
        return list(_changes(earlier, self))


@dataclass(frozen=True)
class Opinion:
    """The model's two lines in a report: what it said, and which model that was."""

    said: str
    basis: str


@dataclass(frozen=True)
class SignOut:
    """A signed report, of which each slide of the case stores a copy.

    `amendment` counts from 0, the first sign-out. The `outlines`, `sections` and `deposits` are
    those of the slide that stores the copy, for its pictures. Reviews of version 3 kept no
    findings, only the digest in `covers`.
    """

    at: str
    covers: str = ""
    comment: str = ""
    amendment: int = 0
    findings: ReportFindings | None = None
    opinion: Opinion | None = None
    outlines: tuple[Stroke, ...] = ()
    sections: tuple[Section, ...] = ()
    deposits: tuple[Deposit, ...] = ()

    @property
    def slides(self) -> tuple[SlideFindings, ...]:
        return self.findings.slides if self.findings else ()

    @property
    def title(self) -> str:
        return f"amendment {self.amendment}" if self.amendment else "signed out"


def _changes(old: ReportFindings, new: ReportFindings) -> Iterator[str]:
    if normalise_name(old.patient) != normalise_name(new.patient):
        yield _changed("the patient", old.patient, new.patient)
    before, after = _by_scan(old), _by_scan(new)
    for scan, n in before.items():
        was = old.slides[n]
        if scan not in after:
            yield f"{was.name} is no longer in the case"
            continue
        now = new.slides[after[scan]]
        if was.answer != now.answer:
            yield _changed(
                f"the diagnosis of {now.name}", *map(old.label, (was.answer, now.answer))
            )
        for name, what in _COMPARED.items():
            if getattr(was, name) != getattr(now, name):
                yield _changed(f"the {what} of {now.name}", getattr(was, name), getattr(now, name))
        had, has = _rulers_by_node(old, n), _rulers_by_node(new, after[scan])
        renumbered = {}
        if len(had) != len(has):
            yield f"{now.name} has {count_with_noun(len(has), 'node')} instead of {len(had)}"
            numbers = {rulers: number for number, rulers in has.items() if rulers}
            renumbered = {k: numbers[e] for k, e in had.items() if numbers.get(e, k) != k}
        yield from (
            f"the deposits of its node {a} are now under node {b}" for a, b in renumbered.items()
        )
        found, finds = _deposits_on(old, n, renumbered), _deposits_on(new, after[scan], {})
        if found != finds:
            lost, gained = (
                "; ".join(text for text, _ in each.elements())
                for each in (found - finds, finds - found)
            )
            yield _changed(f"a deposit of {now.name}", lost, gained)
        if was.pictures != now.pictures:
            yield f"other pictures of {now.name} were chosen"
    yield from (
        f"{new.slides[n].name} was added" for scan, n in after.items() if scan not in before
    )
    if len(new.slides) + len(new.absent) > len(old.slides) + len(old.absent) and new.absent:
        yield "the case has further slides, which are missing"
    if (old.count.nodes or new.count.nodes) and old.count.headline != new.count.headline:
        said = (each.headline if each.nodes else "" for each in (old.count, new.count))
        yield _changed("the count", *said)
    elif _node_names(old) != _node_names(new):
        yield "other nodes are counted or joined"


def _rulers_by_node(findings: ReportFindings, slide: int) -> dict[int, frozenset[Ruler]]:
    """Each of a slide's nodes by its number, with the rulers of its deposits on that slide."""
    return {
        name.number: frozenset(each.ruler for each in node.deposits if each.slide == slide)
        for node in findings.count.nodes
        for name in node.names
        if name.slide == slide
    }


def _deposits_on(
    findings: ReportFindings, slide: int, renumbered: dict[int, int]
) -> Counter[tuple[str, str]]:
    """Each deposit of a slide in words, with the digest of the slide that shows its node."""
    count = findings.count
    outside = " outside nodes" * bool(count.nodes)
    found = Counter((e.size + outside, "") for e in count.outside if e.slide == slide)
    found.update((e.size, "") for e in count.unassigned if e.slide == slide)
    for node in count.nodes:
        name = min(node.names, key=lambda e: (e.slide != slide, findings.slides[e.slide].digest))
        if name.slide == slide:
            where = f"node {renumbered.get(name.number, name.number)}"
        else:
            where = f"node {name.number} of another slide"
        for each in (each for each in node.deposits if each.slide == slide):
            stated = f", extension {EXTENSION[each.extension]}" * (each.extension is not None)
            found[f"{each.size} in {where}{stated}", findings.slides[name.slide].digest] += 1
    return found


def _node_names(findings: ReportFindings) -> set[frozenset[tuple[str, int]]]:
    return {
        frozenset((findings.slides[each.slide].digest, each.number) for each in node.names)
        for node in findings.count.nodes
    }


def _by_scan(findings: ReportFindings) -> dict[tuple[str, int], int]:
    """The slides' indices by their digests. Copies of one scan are numbered."""
    copies, slides = Counter[str](), {}
    for n, slide in enumerate(findings.slides):
        copies[slide.digest] += 1
        slides[slide.digest, copies[slide.digest]] = n
    return slides


def _changed(what: str, old: str, new: str) -> str:
    before, after = (f"“{each}”" if each else "none" for each in (old, new))
    return f"{what} changed from {before} to {after}"
