"""What both commands share: options, messages and progress bars."""
