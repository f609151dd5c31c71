"""Times ppc beside its rivals. Run `make bench`, or `make bench ONLY=particles`."""
