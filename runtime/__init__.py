"""Values, primitives, distributions, the evaluator, inference and summaries."""
