"""The child process in which the viewer teaches, calibrates and trains, and its client."""
