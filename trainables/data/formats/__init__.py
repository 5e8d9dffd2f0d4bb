"""A reader for each format of data. `table.py` chooses among them."""
