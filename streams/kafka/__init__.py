"""Reading and writing a city's topics, for the learner, the matcher and the commands."""
