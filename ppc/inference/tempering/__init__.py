"""Tempering: runs go from the prior to the posterior in steps, and are moved after each."""
