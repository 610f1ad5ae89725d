"""The lowered graph: its nodes, their grouping by module, and the layout of each module."""
