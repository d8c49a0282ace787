"""What a picture of a slide shows: glass, stained tissue, ink, folds and blur."""
