"""Measuring a model on test slides, and reporting its metrics."""
