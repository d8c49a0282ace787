"""How reviews are stored: one log of events for each writer, beside the slide."""
