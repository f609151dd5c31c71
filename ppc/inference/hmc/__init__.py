"""Hamiltonian Monte Carlo on a program as a smooth density over unconstrained coordinates."""
