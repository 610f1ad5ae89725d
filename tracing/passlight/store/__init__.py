"""The run folder: its layout, its lines and source maps, and following it while it grows."""
