"""A trained model: its card, its file, its zoom guide and their migrations."""
