"""Slide formats that are recognised but not supported, with advice on converting each."""

AS_OME_TIFF = "Convert it to OME-TIFF with QuPath or Bio-Formats."
_EXPORT = "Export it as SVS, tiled TIFF or DICOM from the scanner's software."
_SAVE = "Save it as PNG or, if it is large, as a tiled TIFF."
_UNZIP = "Unzip it into a folder whose name ends in .zarr."

_FORMATS = {
    ".kfb": ("KFBIO KFB", _EXPORT),
    ".kfbf": ("KFBIO fluorescence KFBF", "Only brightfield scans can be analysed."),
    ".sdpc": ("Sqray SDPC", _EXPORT),
    ".dyqx": ("Sqray DYQX", _EXPORT),
    ".tmap": ("UNIC TMAP", _EXPORT),
    ".mds": ("Motic MDS", _EXPORT),
    ".mdsx": ("Motic MDSX", _EXPORT),
    ".ibl": ("Bingli IBL", _EXPORT),
    ".tron": ("Intemedic TRON", _EXPORT),
    ".zyp": ("Winmedic ZYP", _EXPORT),
    ".csp": ("CSP", _EXPORT),
    ".rts": ("Omnyx RTS", _EXPORT),
    ".vmic": ("PreciPoint VMIC", _EXPORT),
    ".szi": ("Zipped DeepZoom", "Unzip it, and give the .dzi file that it holds."),
    ".zif": ("Zoomify ZIF", _EXPORT),
    ".afi": ("Aperio fluorescence AFI", "Only brightfield scans can be analysed."),
    ".ndpis": ("Hamamatsu NDPIS", "Open the brightfield .ndpi file that it lists."),
    ".nd2": ("Nikon ND2", AS_OME_TIFF),
    ".lif": ("Leica LIF", AS_OME_TIFF),
    ".oir": ("Olympus OIR", AS_OME_TIFF),
    ".oib": ("Olympus OIB", AS_OME_TIFF),
    ".oif": ("Olympus OIF", AS_OME_TIFF),
    ".zvi": ("Zeiss ZVI", AS_OME_TIFF),
    ".lsm": ("Zeiss LSM", AS_OME_TIFF),
    ".ims": ("Imaris IMS", AS_OME_TIFF),
    ".im3": ("Akoya IM3", AS_OME_TIFF),
    **dict.fromkeys((".jp2", ".j2k", ".jpx", ".jpf"), ("Plain JPEG 2000", AS_OME_TIFF)),
    ".bmp": ("BMP", _SAVE),
    ".webp": ("Plain WebP", _SAVE),
    ".jxl": ("Plain JPEG XL", _SAVE),
    ".heic": ("HEIC", _SAVE),
    **dict.fromkeys((".ome.zarr.zip", ".zarr.zip", ".ozx"), ("Zipped Zarr", _UNZIP)),
}
UNREAD_SUFFIXES = tuple(_FORMATS)


def why_unread(name: str) -> str | None:
    """The refusal for a file of this name; None if its ending is not one of these formats'."""
    for suffix, (kind, way_out) in _FORMATS.items():
        if name.lower().endswith(suffix):
            return f"{kind} files are not read. {way_out}"
    return None
