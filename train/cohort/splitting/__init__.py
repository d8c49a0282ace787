"""Dividing patients into training, validation, calibration and test splits."""
