"""Runs experiments on copies of the script's programs, in a process that the script cannot see.

A problem is replayed from its recipe (the arguments of each stage), and is shrunk to a piece (a few
ops) that shows the same symptom. Remedies then propose changes, which are tried on the piece and on
the whole program. "Words in the code", in docs/architecture.md, defines these words.
"""
