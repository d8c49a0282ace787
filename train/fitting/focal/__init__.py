"""Fitting the default model, whose patches teach each other where slides have only a label."""
