"""Presents the views of a run as text, as tables, or as an HTML page."""
