"""The probes that say which calls of export and lowering are steps."""
