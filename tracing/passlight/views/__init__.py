"""Computes each answer from a saved run. `reports/` presents the answers as text or tables."""
