"""Teaching a model from outlines, in about a second: a small head on stored features."""
