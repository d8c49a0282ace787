"""The command-line options that say where a batch of slides is processed."""

from .workers import Machine

__all__ = ["Machine"]
