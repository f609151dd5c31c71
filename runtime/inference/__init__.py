"""Inference methods, and the summaries that they return."""
