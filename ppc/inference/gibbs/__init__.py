"""Gibbs sampling on a factor graph."""
