"""Slides of any format behind one interface, their tissue, and the patch tree."""
