"""Slides that consist of several files, and which files belong to each."""
