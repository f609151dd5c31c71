"""The static optimiser: the evaluator run at compile time, and the program that it leaves."""
