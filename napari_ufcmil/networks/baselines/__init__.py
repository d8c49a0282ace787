"""The MIL baselines. Each module but `settings` is one, and its name is its --architecture."""
