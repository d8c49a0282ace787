"""The benchmark of aligning two sections, with its landmarks and its warped copies."""
