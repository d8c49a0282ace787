"""UFC-MIL exactly as its paper describes it."""
