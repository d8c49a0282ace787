"""What the model says of the open slide: the verdict, the maps and their panes."""
