"""The placeholder network of a model that was trained from outlines alone."""
