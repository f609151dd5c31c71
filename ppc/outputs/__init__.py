"""Results: tables, JSON, rows, draws files, pictures and explanations."""
