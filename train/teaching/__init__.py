"""Teaching: fitting a small head to the features under a reader's outlines, in about a second."""
