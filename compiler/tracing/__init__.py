"""Symbolic terms, and the evaluator that turns a program into them."""
