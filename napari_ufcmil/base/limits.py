"""Limits on the size of inputs. Each lies well above real use, and is checked before reading."""

SLIDE_SIDE_PX = 1_000_000
# A JPEG or PNG is decoded in one piece. Pillow's own limit would refuse a biopsy.
PLAIN_IMAGE_PIXELS = 10**9
TIFF_BLOCK_BYTES = 2**30
DEEP_ZOOM_TILE_PX = 8192
# libvips's properties can hold a large colour profile.
DEEP_ZOOM_XML_BYTES = 64 * 10**6
# The cells of the finest level's grid, glass included.
GRID_CELLS = 4_000_000
# The tissue patches of all levels together.
PATCHES = 1_000_000
# Imported patches can be painted on a finer grid than their own.
MAP_CELLS = 20_000_000
FEATURE_VALUES = 2**30
TABLE_BYTES = 64 * 10**6
TABLE_ROWS = 500_000
TABLE_CELLS = 5_000_000
ANNOTATION_BYTES = 500 * 10**6
MODEL_BYTES = 10**9
RESULT_BYTES = 10**9
REVIEW_BYTES = 10**9
