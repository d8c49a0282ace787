"""Setting a fitted model's conformal thresholds on patients that it never saw."""
