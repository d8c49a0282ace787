"""DeepZoom slides."""
