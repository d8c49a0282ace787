"""Imports the feature files of CLAM, TRIDENT and STAMP as bags."""
