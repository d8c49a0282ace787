"""Measuring a model on test slides, and reporting the figures."""
