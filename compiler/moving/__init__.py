"""Hamiltonian moves: a program as a smooth density over unconstrained coordinates."""
