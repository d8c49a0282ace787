"""The paper's three datasets, each read in its own layout."""
