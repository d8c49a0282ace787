"""The export of reviews, under the signature that its callers still use."""

from pathlib import Path

from ..base.progress import Progress
from ..reports.cases.review_export import WrittenReviews, report_name
from .gathering import export_reviews
from .worklist import Worklist

__all__ = ["report_name", "write_reviews"]


def write_reviews(
    out: Path, worklist: Worklist, reader: str | None, strays: object, progress: Progress
) -> WrittenReviews:
    return export_reviews(worklist, out, reader, progress)
