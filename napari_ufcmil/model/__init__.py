"""A trained model: its card, its file, guided zoom, outlier detection and corrections."""
