"""The settings of the blank network."""

from ..settings import BlankSettings

__all__ = ["BlankSettings"]
