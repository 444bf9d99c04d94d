"""The kinds of model. Each corrects the link-time sum, behind the interface of `Model`."""
