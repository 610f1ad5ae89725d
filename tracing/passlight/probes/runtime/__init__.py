"""The probes that watch programs load and methods execute."""
