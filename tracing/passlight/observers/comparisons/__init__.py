"""Observers that compare what went into a stage or a call with what came out, and warn."""
