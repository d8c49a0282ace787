"""`ufcmil-train compare`: models and methods on the same splits and seeds."""
