"""Queries over finite variables: their factor graphs, the choice of a method, and estimates from its beliefs."""
