"""Lightweight Metropolis-Hastings: moves on the traces of any program."""
