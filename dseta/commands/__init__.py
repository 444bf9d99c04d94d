"""One module a command: a function of its name, or a Typer `app` of several. Heavy libraries are imported in them."""
