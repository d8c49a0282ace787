"""The MIL baselines. Each module but `per_level` and `settings` is one --architecture."""
