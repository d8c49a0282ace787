"""Fine-tuning the weights of the patch encoder (--tune). It is no search of hyperparameters.

The encoder learns from annotated slides, from slide labels, or from a folder of labelled patches.
"""
