"""A case's sign-out, with the content of the report that was signed."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from ..base.settings import Classes
from ..base.text import normalise_name
from ..results.ruling import Outcome
from ..slide.decoder import Box
from .strokes import Stroke


@dataclass(frozen=True)
class SlideFindings:
    """What a report says of one slide. `measured` gives the rulers' lengths in words."""

    name: str
    digest: str
    answer: str = ""
    note: str = ""
    mpp: float | None = None
    measured: str = ""
    rulers: tuple[Box, ...] = ()
    pictures: tuple[Box, ...] = ()


@dataclass(frozen=True)
class ReportFindings:
    """The reader's part of a report. `absent` names the slides that the case lacks."""

    patient: str
    classes: Classes
    diagnosis: str
    counts: str
    blind: bool
    slides: tuple[SlideFindings, ...]
    absent: tuple[str, ...] = ()

    def changes_since(self, earlier: "ReportFindings") -> list[str]:
        """Each difference in words. Renaming or moving a slide is not one."""
        return list(_changes(earlier, self))


@dataclass(frozen=True)
class Opinion:
    """The model's part of a report, as text. `slides` has its answer for each slide."""

    headline: str
    outcome: Outcome
    summary: str
    warnings: tuple[str, ...]
    promise: str
    small_print: str
    card: tuple[tuple[str, str], ...]
    slides: tuple[str, ...]


@dataclass(frozen=True)
class SignOut:
    """A signed report, of which each slide of the case stores a copy.

    `amendment` counts from 0, the first sign-out. `outlines` are those of the slide that stores the
    copy, if the report has a picture of it. Reviews of version 3 kept no findings, only the digest
    in `covers`.
    """

    at: str
    covers: str = ""
    comment: str = ""
    amendment: int = 0
    findings: ReportFindings | None = None
    opinion: Opinion | None = None
    outlines: tuple[Stroke, ...] = ()

    def __post_init__(self) -> None:
        if self.opinion and len(self.opinion.slides) != len(self.slides):
            raise ValueError("the model's opinion is of other slides")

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
    for scan, was in before.items():
        if (now := after.get(scan)) is None:
            yield f"{was.name} is no longer in the case"
            continue
        for what, name in (("diagnosis", "answer"), ("measurements", "measured"), ("note", "note")):
            if getattr(was, name) != getattr(now, name):
                yield _changed(f"the {what} of {now.name}", getattr(was, name), getattr(now, name))
        if was.pictures != now.pictures:
            yield f"other pictures of {now.name} were chosen"
    yield from (f"{now.name} was added" for scan, now in after.items() if scan not in before)
    if len(new.slides) + len(new.absent) > len(old.slides) + len(old.absent) and new.absent:
        yield "the case has further slides, which are missing"


def _by_scan(findings: ReportFindings) -> dict[tuple[str, int], SlideFindings]:
    """The slides by their digests. Copies of one scan are numbered."""
    copies, slides = Counter[str](), {}
    for slide in findings.slides:
        copies[slide.digest] += 1
        slides[slide.digest, copies[slide.digest]] = slide
    return slides


def _changed(what: str, old: str, new: str) -> str:
    before, after = (f"“{each}”" if each else "none" for each in (old, new))
    return f"{what} changed from {before} to {after}"
