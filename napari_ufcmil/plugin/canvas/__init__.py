"""The open slide and its map on napari's canvas: layers, tiles and the camera."""
