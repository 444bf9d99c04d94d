"""The road network, its import from OpenStreetMap, and what the map alone says about links and routes."""
