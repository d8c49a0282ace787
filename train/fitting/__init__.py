"""Training a model's network, temperature and outlier detector on a cohort's features."""
