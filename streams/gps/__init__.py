"""GPS into trips: from a file, or from a topic as a service."""
