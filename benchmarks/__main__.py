import os
import sys
from importlib import import_module

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

SECTIONS = [
    "particles",
    "threads",
    "plans",
    "scaling",
    "tables",
    "networks",
    "summing",
    "posteriors",
    "hierarchical",
    "wide",
    "release",
]

for section in sys.argv[1:] or SECTIONS:
    import_module(f"benchmarks.{section}").main()
