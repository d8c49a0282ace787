from ...legacy.tissue import glass_tint

__all__ = ["glass_tint"]
