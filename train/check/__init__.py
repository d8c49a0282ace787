"""`ufcmil-train check`: what would stop or spoil a run, before anything is encoded."""
