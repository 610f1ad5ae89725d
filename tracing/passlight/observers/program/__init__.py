"""Observers that record the serialized program: its memory plan, source map and needs."""
