"""Moved to `warnings`."""

from .warnings import Reason

__all__ = ["Reason"]
