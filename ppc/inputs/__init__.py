"""Data: files, arrays and data frames, and how they bind to a model."""
