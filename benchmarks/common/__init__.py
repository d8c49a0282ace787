"""The public data, mosaics and timers that several benchmarks share."""
