"""The default network: patch scores, which the blocks of the network in `paper/` correct."""
