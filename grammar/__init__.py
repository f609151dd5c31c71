"""Text to IR and back: the reader, the macro expander, the printer and located errors."""
