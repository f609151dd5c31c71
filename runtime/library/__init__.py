"""The standard functions, by subject. `catalogue` gathers them."""
