"""Delayed sampling: variables stay undrawn, holding their distributions, for as long as the rules allow."""
