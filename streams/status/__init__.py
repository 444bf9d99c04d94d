"""The learner's status page."""
