"""The models that UFC-MIL is compared with. Each module here is one, under its own name."""
