"""Observers that compare a program's numbers with PyTorch's, under the word `numerics`."""
