"""Benchmarks of what the models find and of what their guarantees deliver."""
