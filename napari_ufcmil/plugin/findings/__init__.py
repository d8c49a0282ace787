"""Nodes and deposits on the slide: how they are drawn, moved, listed and changed."""
