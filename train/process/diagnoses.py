"""TEMPORARY."""

from ..cohort.splitting import diagnoses

Marked = diagnoses.OutlinedSlide
Diagnosed = diagnoses.DiagnosedSlide
Deal = diagnoses.DiagnosedSplits
deal = diagnoses.split_diagnosed
needed = diagnoses.diagnoses_needed
