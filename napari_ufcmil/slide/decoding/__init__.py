"""The decoders, one file for each kind of slide, and the process of their own in which they run."""
