"""A second slide beside the open one, such as its immunostain."""
