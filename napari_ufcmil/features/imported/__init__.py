"""Features that CLAM or TRIDENT made, as bags."""
