"""Inference methods, and the choice among them."""
