"""The child process in which the viewer's analyses run, and its client."""
