"""The networks that turn patches into features, and their weights."""
