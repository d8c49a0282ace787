"""Users' tables: reading them however they were saved, and matching their ids to slides."""
