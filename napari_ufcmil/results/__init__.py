"""What a model found on a slide or a case, as numbers and kinds. `reports` words and draws it."""
