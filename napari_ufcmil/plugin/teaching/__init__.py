"""Improving the model from the window: teaching it with outlines, calibrating and training."""
