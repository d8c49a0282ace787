"""Scoring labelled slides, and computing conformal thresholds from their scores."""
