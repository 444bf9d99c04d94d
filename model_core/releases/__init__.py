"""What is served: a release of the profile and the model, and a snapshot of it with live traffic."""
