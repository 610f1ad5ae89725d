"""Observers that record exceptions and crashes."""
