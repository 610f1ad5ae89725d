"""Turns what a reader decoded into statistics, spans and events."""
