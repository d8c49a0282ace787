"""Reading outlines from GeoJSON files."""
