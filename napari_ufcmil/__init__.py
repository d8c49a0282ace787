"""UFC-MIL for whole-slide images. The commands and files are the stable interface."""
