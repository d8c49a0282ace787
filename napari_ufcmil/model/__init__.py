"""A trained model: its card, its file, its guided zoom and their migrations."""
