"""Observers that record the graph: its changes, op counts, dumps and fallbacks."""
