"""The image analysis of tissue detection: glass, stain, ink, folds and blur."""
