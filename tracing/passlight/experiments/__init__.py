"""Runs experiments on copies of the script's programs, in a process that the script cannot see."""
