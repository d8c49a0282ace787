"""The command-line code that both commands share: options, messages and progress bars."""
