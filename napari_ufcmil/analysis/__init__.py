"""The one path from a slide or its imported features, through a model, to a result."""
