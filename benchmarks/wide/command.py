"""python -m benchmarks.wide [NAME...] [--sizes 1,10] [--only-ppc] [--json FILE] [--write FOLDER]"""

import argparse
import json
import shutil
import sys
from pathlib import Path

from benchmarks.wide import report
from benchmarks.wide.cases import CASES, Case, uncovered
from benchmarks.wide.measuring import measure


def _options(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.wide")
    names = [case.name for case in CASES]
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"by default all: {', '.join(names)}")
    parser.add_argument("--sizes", default=[1, 10, 100], type=lambda text: [int(each) for each in text.split(",")])
    parser.add_argument("--only-ppc", action="store_true", help="leave the rivals out")
    parser.add_argument("--limit", default=10, type=int, help="the seconds that one run may take")
    parser.add_argument("--json", type=Path, help="save the raw results here")
    parser.add_argument("--write", type=Path, metavar="FOLDER", help="only write the inputs, to profile ppc on")
    options = parser.parse_args(arguments)
    if unknown := set(options.names) - set(names):
        parser.error(f"no case is named {', '.join(sorted(unknown))}")
    return options


def _write(case: Case, scale: int, parent: Path) -> None:
    folder = parent / f"{case.name}-{scale}"
    folder.mkdir(parents=True, exist_ok=True)
    model, particles = case.write(scale, folder), case.particles(scale)
    options = f" --data {folder / 'data.json'}" if (folder / "data.json").read_text() != "{}" else ""
    options += f" --method {case.job} --particles {particles}" if particles else ""
    print(f"ppc {'fit' if case.job == 'fit' else 'run'} {model}{options}")


def run(arguments: list[str]) -> None:
    options, results = _options(arguments), []
    problems = [f"no model has {each}" for each in uncovered()]
    for case in (each for each in CASES if each.name in options.names or not options.names):
        if case.name == "family-tree" and not case.source.exists():
            print(f"{case.name} is skipped: set PPC_SHARED to the folder of published cases.\n")
            continue
        if is_alone := case.rival == "WebPPL" and not (options.only_ppc or options.write or shutil.which("webppl")):
            print(f"{case.name} has no rival, as `webppl` is not on PATH.\n")
        for scale in options.sizes:
            if options.write:
                _write(case, scale, options.write)
                continue
            results.append(found := measure(case, scale, options.limit, options.only_ppc or is_alone))
            problems += report.faults(found)
            cells = f"warm {report.cell(found, 'warm')}; whole {report.cell(found, 'whole')}"
            print(f"{case.name} x{scale}: {cells}", *report.faults(found), sep="\n", file=sys.stderr)
            if options.json:
                options.json.write_text(json.dumps(results, indent=1))
    if results:
        report.show(results)
    if problems:
        sys.exit("\n".join(problems))
