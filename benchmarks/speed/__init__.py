"""Benchmarks of time, memory and recovery from interruptions."""
