from .tiff.pixels import TiffPixels

__all__ = ["TiffPixels"]
