"""UFC-MIL and its rivals as torch modules. One bag at a time, so nothing is ever padded."""
