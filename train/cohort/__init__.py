"""Labelled slides, from their table and annotations to stored features and splits."""
