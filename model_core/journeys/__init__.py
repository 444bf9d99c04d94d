"""Queries that are answered from the ETAs of routes: time left, stops, when to leave, and matrices."""
