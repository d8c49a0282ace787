"""The words for maps: their names, descriptions and legends, and what a patch or region is."""

from enum import StrEnum

from ...base.units import format_magnification, format_score
from ...model.card import ModelCard
from ...results import ruling
from ...results.places import PLACE_THRESHOLD
from ...results.regions import RegionKind
from ...results.result import Result
from ...reviews.diagnosis import lesion_name
from ...slide.tree import Obscured
from ...uncertainty.conformal import PatchRule
from ...uncertainty.probability import entropy, softmax
from .guarantees import NO_NEGATIVE_CLASS, NO_PATCH_GUARANTEE, patch_promise
from .vocabulary import CLINICAL, TECHNICAL, Vocabulary, capitalised


class MapKind(StrEnum):
    """The kinds of map. The values are their technical names."""

    COMBINED = "Suspicion and doubt"
    UNCERTAINTY = "Uncertainty"
    PROBABILITY = "Probability"
    SETS = "Conformal sets"
    LOOK_HERE = "Look here"
    FLAGGED_AREA = "Flagged area"
    TRANSFER = f"Threshold transfer ({NO_PATCH_GUARANTEE})"
    UNFAMILIAR = "Unfamiliar"
    OBSCURED = "Obscured"
    NOT_ZOOMED = "Not zoomed"
    TAUGHT = "Taught"


class Band(StrEnum):
    """What the combined map says of some tissue. Each is painted over those before it."""

    PASSED_OVER = "passed over"
    UNFAMILIAR = "unfamiliar"
    CANNOT_EXCLUDE = "cannot exclude"
    UNSURE = "model unsure"
    LESION = "looks like lesion"
    FLAGGED = "suspicious"
    NOT_ASSESSED = "not assessed"


_CLINICAL_MAPS: dict[str, str] = {
    MapKind.COMBINED: "Combined",
    MapKind.UNCERTAINTY: "Model unsure",
    MapKind.SETS: "Suspicious",
    MapKind.FLAGGED_AREA: "Suspicious area",
    MapKind.NOT_ZOOMED: "Passed over",
}
_CLINICAL_REGIONS: dict[str, str] = {
    RegionKind.FLAGGED: "suspicious",
    RegionKind.LOW_SCORE: "lower score",
    RegionKind.IN_DOUBT: "model unsure",
}
_UNFAMILIAR = "unfamiliar, not ruled out"


def map_label(kind: str) -> str:
    """Return a pathologist's name for a `MapKind`, for buttons and captions."""
    return _CLINICAL_MAPS.get(kind, str(kind))


def band_label(band: Band, result: Result) -> str:
    """Return a pathologist's name for a band of a result's combined map."""
    if band == Band.LESION:
        return f"Looks like {lesion_name(result.card.classes)}"
    return capitalised(inherited_name(result) if band == Band.PASSED_OVER else band)


def region_label(kind: str) -> str:
    """Return a pathologist's name for the kind of a `Region`."""
    return _CLINICAL_REGIONS.get(kind, str(kind))


def inherited_name(result: Result) -> str:
    """Return a pathologist's name for patches that show their parent's score."""
    return "still to come" if result.provisional else CLINICAL.not_zoomed


def map_title(kind: MapKind, result: Result, index: int) -> str:
    """Return the technical name of a map of scores, which names its layer and is unique.

    `index` is that of the map's level.
    """
    level = result.tree[index]
    scale = f"at {level.mpp:.3g} µm/px"
    if kind == MapKind.UNCERTAINTY:
        return f"Entropy {scale}"
    if kind == MapKind.PROBABILITY:
        name = _probability_name(result)
        return name if level is result.tree[-1] else f"{name} {scale}"
    return kind.value


def describe_map(kind: MapKind, result: Result) -> str:
    """Tell a pathologist what a map shows, and what it guarantees."""
    match kind:
        case MapKind.COMBINED:
            doubt = "Blue doubt resolves as you zoom in. From 10x on, only outlines are left."
            sets = describe_sets(result, CLINICAL) or ["Clear tissue is not ruled out."]
            return " ".join([doubt, *sets])
        case MapKind.UNCERTAINTY:
            return "How unsure the model is of each patch."
        case MapKind.PROBABILITY | MapKind.TAUGHT:
            text = f"{_probability_name(result)}, patch by patch. {_score_caveat(result.card)}"
            return f"{text} {NO_NEGATIVE_CLASS}" if result.card.classes.negative is None else text
        case MapKind.SETS:
            return " ".join(describe_sets(result, CLINICAL))
        case MapKind.LOOK_HERE | MapKind.FLAGGED_AREA:
            return describe_marks(result, PatchRule[kind.name], CLINICAL)
        case MapKind.TRANSFER:
            return (
                f"The slide's thresholds applied to patches, with {NO_PATCH_GUARANTEE}: a patch's "
                "set can miss its true class far more often than a slide's."
            )
        case MapKind.UNFAMILIAR:
            return (
                "Patches unlike those that the model learned from. None is ruled out. About 5 in "
                "100 ordinary patches are marked too."
            )
        case MapKind.OBSCURED:
            return "Why tissue could not be assessed. None of it is ruled out."
    return f"Which tissue {CLINICAL.guided_zoom} analysed at the finest level."


def legend_labels(kind: MapKind, result: Result, words: Vocabulary) -> list[str]:
    """Return the names of a map's categories in their order, or of the two ends of its scale."""
    match kind:
        case MapKind.UNCERTAINTY:
            return ["0 sure", "1 unsure" if words.clinical else "1 in doubt"]
        case MapKind.SETS if words.clinical:
            return ["suspicious", "cannot exclude", "ruled out", _UNFAMILIAR]
        case MapKind.SETS:
            return ["flagged", "not flagged, not ruled out", "ruled out", _UNFAMILIAR]
        case MapKind.LOOK_HERE | MapKind.FLAGGED_AREA:
            marked = _participle(PatchRule[kind.name], words)
            return [marked, f"not {marked}, which rules nothing out"]
        case MapKind.TRANSFER:
            names = result.card.classes.names
            return [*(f"only {name}" for name in names), "several classes", "no class"]
        case MapKind.UNFAMILIAR:
            return [_UNFAMILIAR, "familiar"]
        case MapKind.OBSCURED:
            return [*(cause.words for cause in Obscured), "assessed"]
        case MapKind.NOT_ZOOMED:
            return ["scanned" if words.clinical else "zoomed", words.not_zoomed]
    return ["0", "1"]


def describe_sets(result: Result, words: Vocabulary = TECHNICAL) -> list[str]:
    """Say how many patches are flagged and ruled out, with the promises, if there are any."""
    if result.calibration is None:
        return []
    if result.card.classes.negative is None:
        return [NO_NEGATIVE_CLASS]
    rules = (PatchRule.FLAGGED, PatchRule.CANNOT_RULE_OUT)
    return [describe_marks(result, rule, words) for rule in rules]


def describe_marks(result: Result, rule: PatchRule, words: Vocabulary = TECHNICAL) -> str:
    """Say how many finest patches a rule picks, with its promise. The result must be calibrated."""
    calibration, marks = result.calibration, ruling.marks(result, rule)
    assert calibration
    promise = patch_promise(
        rule, calibration, result.card.classes, ruling.size_mismatch(result), words
    )
    if marks is None or calibration.patch_threshold(rule) is None:
        return promise
    picked = (~marks if rule == PatchRule.CANNOT_RULE_OUT else marks).sum()
    count = f"{picked} of {len(marks)} finest patches are" if picked else "No patch is"
    return f"{count} {_participle(rule, words)}. {promise}"


def describe_patch(
    result: Result, index: int, x: float, y: float, with_entropy: bool = True
) -> str:
    """Tell a pathologist the scores of level `index`'s patch at (x, y), in base pixels."""
    if cause := result.tree[-1].obscured_at(x, y):
        return f"Obscured: {cause.words} · not assessed · not ruled out"
    level, classes = result.tree[index], result.card.classes
    side = level.size_base_px
    row = level.shown_at(y // side, x // side)
    if row is None:
        lost = any(
            left - side < x < right + side and top - side < y < bottom + side
            for left, top, right, bottom in result.lost
        )
        return f"Not assessed: {'damaged in the file' if lost else 'taken as glass'}"
    parts, finest = [f"{format_magnification(level.mpp)} patch"], index == len(result.tree) - 1
    if not result.encoded_at(index)[row]:
        parts = [f"{capitalised(inherited_name(result))}: a coarser patch's score"]
    if finest and result.unfamiliar is not None and result.unfamiliar[row]:
        parts.append("unfamiliar, so these scores mean little")
    probabilities = softmax(result.patch_logits[index][row])
    parts += [f"unsure {entropy(probabilities):.2f}"] * with_entropy
    parts += (
        f"{name} {format_score(probabilities[n])}"
        for n, name in enumerate(classes.names)
        if n != classes.negative
    )
    return " · ".join(parts + _patch_ruling(result, row) if finest else parts)


def describe_band(
    band: Band | None, result: Result, taught: Result | None, index: int, x: float, y: float
) -> str:
    """Name the band of level `index`'s combined map at (x, y), and give the finest scores."""
    parts = [describe_patch(result, len(result.patch_logits) - 1, x, y, with_entropy=False)]
    scored = taught or result
    last = len(scored.patch_logits) - 1
    side = scored.tree[last].size_base_px
    row = scored.tree[last].shown_at(y // side, x // side)
    score = None if row is None else scored.patch_scores(last)[row]
    if band == Band.UNSURE:
        parts.insert(0, f"Model unsure at {format_magnification(result.tree[index].mpp)}")
    elif band == Band.LESION:  # the scores' text names the other bands
        # A smooth band overlaps the corners of other patches.
        label, is_own = band_label(band, result), (score or 0) > PLACE_THRESHOLD
        parts.insert(0, label if is_own else f"Beside what {label[0].lower()}{label[1:]}")
    if scored is not result and score is not None:
        parts.append(f"with your marks {format_score(score)}")
    return " · ".join(parts)


def _patch_ruling(result: Result, row: int) -> list[str]:
    if result.explored_patches()[row]:
        return ["explored by hand: no rule has seen this score"]
    flagged, possible = ruling.flagged(result), ruling.marks(result, PatchRule.CANNOT_RULE_OUT)
    if flagged is None or possible is None:
        return []
    category = 0 if flagged[row] else 1 if possible[row] else 2
    return [legend_labels(MapKind.SETS, result, CLINICAL)[category]]


def _participle(rule: PatchRule, words: Vocabulary) -> str:
    return {
        PatchRule.FLAGGED: words.flagged,
        PatchRule.CANNOT_RULE_OUT: "ruled out",
        PatchRule.FLAGGED_AREA: "marked",
        PatchRule.LOOK_HERE: "highlighted",
    }[rule]


def _probability_name(result: Result) -> str:
    classes = result.card.classes
    if classes.negative is None:
        return f"Probability of {classes.names[result.mapped_class]}"
    return "Lesion probability"


def _score_caveat(card: ModelCard) -> str:
    if card.taught:
        return "It was taught from outlines, is not calibrated, and has no guarantee."
    if card.from_patches:
        return "It is scaled on mosaics of patches, with no guarantee."
    if card.network.has_scaled_maps:
        return "It is scaled on the training slides, with no guarantee."
    if card.calibration:
        return "Unlike the slide's, it is not calibrated."
    return "It is not calibrated."
