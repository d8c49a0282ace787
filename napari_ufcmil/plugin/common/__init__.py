"""What all features share: background tasks, messages, keys, saved choices and small widgets."""
