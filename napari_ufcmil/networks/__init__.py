"""UFC-MIL and the baselines as torch modules. Each takes one bag at a time, without padding.

Shapes are written with N patches, D feature channels, d token channels and C classes. Levels are
numbered from the coarsest. Equation numbers are those of the UFC-MIL paper (Hong et al.).
"""
