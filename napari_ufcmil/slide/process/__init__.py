"""The child process in which slides are decoded, and the client that talks to it."""
