"""Exact inference on a factor graph, by a sum-product circuit."""
