"""A case's report: the reader's diagnosis first, then the model's opinion, on one page."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import datetime

import numpy as np

from ..base import units
from ..base.errors import UfcmilError, number_of, some_of
from ..reports.drawing import chosen_picture
from ..reports.page import Block, Page
from ..results.case_answer import CaseAnswer
from ..results.places import describe_places
from ..results.summary import OUTCOME_COLOURS, all_warnings, describe_model
from ..results.words import facts_in_her_words, in_her_words
from ..reviews.review import ruler_length
from ..slide.pictures import Pictures
from ..slide.slide import open_slide
from . import audit_words
from .audit import Audits
from .case import Case
from .case_read import CaseRead

_CORNER = "UFC-MIL · For research; not a medical device"
_MOST_PLAIN_ROWS, _OVERVIEWS, _NAMED = 12, 3, 4


def case_page(case: Case, read: CaseRead, audits: Audits | None) -> Page:
    """The report of one reader's read. Without `audits` she is blind, and it has hers alone."""
    page = Page(f"Case {case.patient}" if case.patient else case.name, _CORNER)
    others = [] if audits is None else [each for each in case.reads if each.owner != read.owner]
    others += [case.consensus] if audits and case.consensus else []
    answer = None if audits is None else case.answer
    page.blocks += _diagnosis(case, read)
    pictures, problems = _pictures(case, read)
    page.add_pictures(pictures)
    page.blocks += (Block("warning", problem) for problem in problems)
    if others:
        page.blocks.append(Block("heading", "Other reads"))
        page.blocks += (Block("text", _summary(each), f"{each.title}:") for each in others)
    page.blocks.append(Block("heading", "The model's opinion"))
    if answer and audits:
        page.blocks += _opinion(case, answer, audits)
    else:
        page.blocks.append(Block("text", "No model's opinion is part of this report."))
    page.blocks += _slides(case, read, others, answer)
    if answer:
        facts = [("File", describe_model(answer.model)), *facts_in_her_words(answer.card)]
        page.blocks.append(Block("heading", "Model card"))
        page.blocks += (Block("fine", f"{text}.", f"{name}:") for name, text in facts)
    return page


def local_time(at: str) -> str:
    return f"{datetime.fromisoformat(at).astimezone():%Y-%m-%d %H:%M}"


def describe_opinion(answer: CaseAnswer, focus_um: float) -> str:
    """What goes with a case's verdict."""
    parts = [answer.counts, focus_um and f"largest focus about {units.length(focus_um)}"]
    counts = ", ".join(str(part) for part in parts if part)
    possible = ", ".join(f"“{name}”" for name in answer.possible) or "no class fits well"
    return f"{counts}. " * bool(counts) + f"Not excluded: {possible}. {answer.why_review}".strip()


def _diagnosis(case: Case, read: CaseRead) -> Iterator[Block]:
    yield Block("heading", f"Diagnosis by {read.title}")
    yield Block("lead", read.counts, read.diagnosis or "No diagnosis yet")
    when = f" {local_time(read.signed.at)}" if read.signed else ""
    blind = " Read blind." if read.blind else ""
    yield Block("text", f"{read.standing.capitalize()}{when}.{blind}")
    if read.last_sign_out and read.last_sign_out.comment:
        yield Block("text", read.last_sign_out.comment)
    if case.absent:
        yield Block("warning", f"Slides of this case are missing: {some_of(case.absent)}.")


def _summary(read: CaseRead) -> str:
    counts = f" ({read.counts})" if read.counts else ""
    return f"{read.diagnosis or 'no diagnosis yet'}{counts}{', read blind' * read.blind}."


def _pictures(case: Case, read: CaseRead) -> tuple[list[tuple[np.ndarray, str]], list[str]]:
    """The views that she chose, or else her first positive slides; and why any is lacking."""
    chosen = [n for n, review in enumerate(read.reviews) if review.pictures]
    found, problems = [], []
    for n in chosen or (read.positives or (0,))[:_OVERVIEWS]:
        entry, review, mpp = case.entries[n], read.reviews[n], read.mpps[n]
        try:
            with open_slide(entry.path) as slide:
                pictures = Pictures(slide)
                for box in review.pictures or [(0, 0, *slide.size)]:
                    wide = f", {units.length((box[2] - box[0]) * mpp)} wide" if mpp else ""
                    found.append((chosen_picture(pictures, box, review), f"{entry.name}{wide}"))
        except UfcmilError:
            problems.append(f"{entry.name} cannot be read, so there is no picture of it.")
    return found, problems


def _opinion(case: Case, answer: CaseAnswer, audits: Audits) -> Iterator[Block]:
    headline, outcome = answer.headline
    calibrated = answer.card.calibration is not None
    about = describe_opinion(answer, case.largest_focus_um) if calibrated else answer.counts
    yield Block("banner", about, headline, OUTCOME_COLOURS[outcome])
    slides = defaultdict(list)
    for entry in case.entries:
        for warning in all_warnings(entry.scores) if entry.scores else ():
            slides[warning].append(entry.name)
    for warning, names in slides.items():
        some = f"{some_of(names, _NAMED)}: " * (len(names) < len(case.entries))
        yield Block("warning", some + in_her_words(warning))
    yield Block("text", in_her_words(answer.promise))
    if case.largest_focus_um:
        yield Block(
            "fine", "Its focus is the extent of whole suspicious patches, not a measurement."
        )
    for audit in audits.each:
        if audit.model == describe_model(answer.model):
            said = f"Audit: {audit_words.conclusion(audit)}"
            yield Block("warning" if audit.alarm else "fine", said)


def _slides(
    case: Case, read: CaseRead, others: list[CaseRead], answer: CaseAnswer | None
) -> Iterator[Block]:
    """A row for each slide. In a large case, those that all call negative are only counted."""
    titles = [read.title, *(each.title for each in others), *["Model"] * bool(answer)]
    rows, plain = [], Counter[str]()
    for n, (entry, review) in enumerate(zip(case.entries, read.reviews, strict=True)):
        said = [each.answers[n] for each in (read, *others)]
        said += [answer.slide_verdict(n) or ("failed" if entry.error else "")] if answer else []
        rulers = ", ".join(ruler_length(each, read.mpps[n]) for each in review.rulers)
        is_plain = said[0] and {*said} <= {case.classes.negative_name, ""}
        if answer and (places := answer.slide_places[n]) is not None:
            said[-1], is_plain = describe_places(places), is_plain and not places
        if is_plain and len(case.entries) > _MOST_PLAIN_ROWS and not (rulers or review.note):
            plain[said[0]] += 1
        else:
            rows.append([entry.name, *(each or "–" for each in said), rulers, review.note])
    yield Block("heading", "Slides")
    yield Block("table", rows=[["Slide", *titles, "Measured", "Note"], *rows])
    whose = "reader's " if answer and answer.card.calibration is None else ""
    for name, count in plain.items():
        rest = number_of(count, "slide")
        yield Block("text", f"On the other {rest}, every {whose}answer is “{name}”.")
