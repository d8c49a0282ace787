"""The slides of a sitting, with their results and reviews. No Qt and no torch."""
