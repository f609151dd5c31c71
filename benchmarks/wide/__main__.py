import sys

from benchmarks.wide.command import run

run(sys.argv[1:])
