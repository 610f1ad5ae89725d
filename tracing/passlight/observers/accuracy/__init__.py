"""Observers that run the model: for `numerics`, for `diagnose`, and to save device kits."""
