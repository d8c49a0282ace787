"""Learning a model's weights, temperature and zoom guide from a cohort."""
