"""Where and how analyses run: in a batch, on a cluster, or beside the viewer."""
