"""Searches for the parameters with the greatest evidence."""
