import os
import sys
from importlib import import_module

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

for section in sys.argv[1:] or ["particles", "plans", "scaling", "tables", "networks", "summing", "posteriors", "wide"]:
    import_module(f"benchmarks.{section}").main()
