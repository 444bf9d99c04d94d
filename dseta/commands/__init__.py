"""One module a command. Each defines a Typer `app` and imports heavy libraries only when it runs."""
