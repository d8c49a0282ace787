"""What is drawn on and around the slide, over napari's canvas."""
