"""Readers for the paper's three public datasets, each in its own layout."""
