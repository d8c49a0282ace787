"""Reads annotation files, and converts them to the share of lesion in each patch."""
