"""What every other package uses: errors, units, settings, files and child processes."""
