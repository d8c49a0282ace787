"""The models that UFC-MIL is compared with, all at its width."""
