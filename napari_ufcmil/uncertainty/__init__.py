"""Conformal rules, outlier distances and the statistics of audits, as arithmetic without I/O."""
