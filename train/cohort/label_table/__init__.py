"""Reads a label table, derives its classes, and matches its rows to files."""
