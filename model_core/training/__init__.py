"""From the stored days to a model that has passed the guard. `rounds` is the way in."""
