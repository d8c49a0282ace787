"""The names of stains."""

HAEMATOXYLIN_EOSIN, OTHER_STAIN = "H&E", "Other stain"
STAINS = (HAEMATOXYLIN_EOSIN, "Cytokeratin", "Other immunostain", OTHER_STAIN)
