"""Checks on real models and on upstream's own tests, which are too slow for CI."""
