"""Bayesian networks and Markov random fields, from BIF and UAI files."""
