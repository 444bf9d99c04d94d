"""The serving topic, and the predictors and HTTP workers that follow it."""
