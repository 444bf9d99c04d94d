"""The router, and the route that each question about a trip is timed on."""
