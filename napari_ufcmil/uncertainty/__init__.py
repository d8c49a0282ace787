"""Entropy, conformal rules and the wording of their promises. numpy only."""
