"""The slides that a window lists, and what the reader may see of them. No Qt and no torch."""
