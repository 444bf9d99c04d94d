"""Map matching: from GPS fixes, or the shape of a route, to links."""
