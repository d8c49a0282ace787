"""Runs a model on a slide, or on its imported features, to give a result."""
