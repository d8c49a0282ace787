"""The sentences that describe results, models and guarantees."""
