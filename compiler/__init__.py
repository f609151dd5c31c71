"""Symbolic terms, the specialiser, passes over IR, and native code."""
