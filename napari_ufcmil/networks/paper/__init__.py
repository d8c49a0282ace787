"""UFC-MIL exactly as its paper describes it: `--preset paper`. The default is in `ufcmil/`."""
