"""`ufcmil-train check`, which finds a cohort's problems and estimates the cost of a run."""
