"""Saves a device kit while a script compiles, and later compares a device's values with it.

`kit_writing.py`, `method_writing.py`, `value_tracing.py` and `tapping.py` run in a worker, with
torch. The other modules import no torch.
"""
