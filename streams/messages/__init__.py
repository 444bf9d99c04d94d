"""From the bytes of messages to validated events."""
