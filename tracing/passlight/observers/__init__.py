"""Observers record what happens around each step. `observer_table.py` lists them."""
