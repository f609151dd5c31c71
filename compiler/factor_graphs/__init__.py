"""Factor graphs over finite variables, and the orders in which to eliminate those."""
