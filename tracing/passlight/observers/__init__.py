"""What is recorded around steps. A new kind of record is a new observer, listed in `table`."""
