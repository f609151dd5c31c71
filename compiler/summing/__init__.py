"""Finds the finite variables of a program, and sums them out."""
