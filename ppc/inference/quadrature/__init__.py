"""Integrates a posterior of few continuous dimensions, adaptively and with no random numbers."""
