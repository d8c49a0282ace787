"""Annotations, from their files to the share of lesion in each patch."""
