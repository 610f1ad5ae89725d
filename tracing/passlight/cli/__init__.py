"""The command line. It parses arguments, and leaves the work to the other packages.

Each command imports what it needs inside its own function, so that all commands start quickly.
"""
