"""Training the default network. `fit.py` gives the order of the steps."""
