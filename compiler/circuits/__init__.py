"""Factor graphs over finite variables, and the methods that answer questions about them."""
