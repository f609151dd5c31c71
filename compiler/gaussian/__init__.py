"""Programs that are linear and Gaussian throughout, solved with arrays."""
