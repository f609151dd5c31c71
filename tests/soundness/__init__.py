"""Generated programs of real sizes, each with an independent answer. `make soundness` runs them all."""
