"""How fast each link is: the weekly profile, live traffic, and the inputs that they give a model."""
