"""The model graph: how a program becomes one, and how one becomes a program again."""
