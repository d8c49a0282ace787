"""The measurements behind the figures in the manual. `python -m benchmarks` lists them."""
