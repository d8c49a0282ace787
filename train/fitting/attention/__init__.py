"""How the paper's model and the baselines learn."""
