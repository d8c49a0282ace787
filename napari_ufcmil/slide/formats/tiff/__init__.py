"""Generic TIFF and OME-TIFF. The OpenSlide and Leica decoders use parts of it too."""
