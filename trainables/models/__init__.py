"""The built-in models, each beside its parameters. `table.py` lists them."""
