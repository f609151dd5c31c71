"""What every method returns: summaries of particles, estimates and draws."""
