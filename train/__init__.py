"""Fitting and calibrating UFC-MIL on a lab's own slides: the `ufcmil-train` command."""
