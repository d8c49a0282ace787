"""UFC-MIL and the baselines as torch modules. Each takes one bag at a time, without padding.

`ufcmil/` is the default network, and `paper/` the one that the paper describes. The default scores
each patch by itself and applies the paper's blocks as corrections, which gives far better maps.

Shapes are written with N patches, D feature channels, d token channels and C classes. Levels are
numbered from the coarsest. Equation numbers are those of the UFC-MIL paper (Hong et al.).
"""
