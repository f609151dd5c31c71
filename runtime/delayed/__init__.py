"""Delayed sampling: variables stay undrawn, holding their laws, for as long as the rules allow."""
