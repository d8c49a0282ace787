"""Reads users' tables, matches their ids to slide files, and writes CSV."""
