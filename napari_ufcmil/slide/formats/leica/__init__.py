"""The Leica SCN files that OpenSlide refuses."""
