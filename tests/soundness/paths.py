"""The paths that a size switches on: how to force each on a small program, and how to see that it was taken."""

import pkgutil
from collections.abc import Callable
from contextlib import ExitStack, contextmanager
from typing import NamedTuple
from unittest.mock import patch

from ppc.compiler.gaussian import forms
from ppc.runtime.delayed import gaussian


class Path(NamedTuple):
    """With the `forced` thresholds, small programs take it. It was taken if a call of `witness` satisfies `shows`."""

    forced: dict
    witness: str
    shows: Callable = lambda result, *args: True
    needs_llvm: bool = False  # for each program, which is too slow to force on all


def _found(result, *_):
    return bool(result)


PATHS = {
    "arrays": Path({"compiler.gaussian.method:_MIN_VARIABLES": 1}, "compiler.gaussian.method:_posterior"),
    "running sums": Path(
        {"compiler.gaussian.method:_LONG_SUM": 2, "compiler.gaussian.network:_TERMS_OF_A_PART": 2},
        "compiler.gaussian.network:Network.add_running_sum",
    ),
    "named sums": Path(
        {"compiler.gaussian.forms:_MAX_COPIED": 1, "compiler.gaussian.forms:_MAX_TERMS": 1},
        "compiler.gaussian.forms:Form.spell",
        lambda _, form, network: form.length > forms._MAX_COPIED,
    ),
    "vectors of forms": Path(
        {"compiler.gaussian.recorder:_MIN_VECTOR": 1}, "compiler.gaussian.forms:Forms.transformed"
    ),
    "recording from one iteration": Path(
        {"compiler.gaussian.recorder:_ITERATIONS_WORTH_A_TRACE": 2}, "compiler.gaussian.recorder:record_iterations"
    ),
    "stages": Path(
        {"compiler.gaussian.schedule:_MIN_STAGE": 2, "compiler.gaussian.stage:_MAX_RUN": 2},
        "compiler.gaussian.sweeps:_is_steady",
    ),
    "unstored roots": Path(
        {"compiler.gaussian.stage:_MIN_ROOTS": 1},
        "compiler.gaussian.stage:Stage.loads",
        lambda loads, *_: loads.roots.stop > loads.roots.start,
    ),
    "aliases": Path(
        {"runtime.delayed.expressions:_MAX_SUMMED_VARIABLES": 2}, "runtime.delayed.machine:Delaying.aliased"
    ),
    "vectors as sums": Path(
        {"runtime.delayed.machine:_MAX_VARIABLES_DRAWN_SINGLY": 1},
        "runtime.delayed.machine:Delaying._mixed_from_standard",
    ),
    "dense graphs": Path(
        {"runtime.delayed.gaussian:_DENSE": 1},
        "runtime.delayed.gaussian:Gaussians.ancestry",
        lambda order, *_: sum(len(each.distribution.slopes) for each in order) > gaussian._DENSE * len(order),
    ),
    "wide regressions": Path({"compiler.passes.regression:MAX_WIDTH": 1}, "compiler.passes.regression:_on_axes"),
    "rolled loops": Path(
        {
            "compiler.static.stager:_MAX_UNROLLED": 10,
            "compiler.summing.summer:_MAX_UNROLLED": 10,
            "compiler.summing.summer:_MAX_UNROLLED_DRAWS": 2,
            "compiler.tracing.simulation:_UNROLLING_BUDGETS": (10, 20_000),
        },
        "compiler.tracing.tracer:Tracer.close",
    ),
    "keyed groups": Path(
        {
            "compiler.tracing.grouping:_FEW_KEYS": 1,
            "compiler.tracing.grouping:_MAX_UNDRAWN_KEYS": 2,
            "compiler.tracing.joins:_MAX_PLAIN_OPTIONS": 2,
        },
        "compiler.tracing.grouping:Grouping._fill",
        needs_llvm=True,
    ),
    "tables in memory": Path(
        {
            "compiler.tracing.tracer:_MAX_SELECTS": 1,
            "compiler.tracing.joins:_MAX_SEPARATE_COLUMNS": 2,
            "compiler.tracing.joins:_MAX_ROW": 2,
            "compiler.tracing.simulation:_MAX_OUTPUTS": 2,
            "runtime.coercion:_MAX_LAID_OUT": 2,
        },
        "compiler.tracing.joins:ColumnTable.at",
    ),
    "named tables": Path(
        {
            "compiler.summing.tabulator:_MAX_UNNAMED": 4,
            "compiler.summing.tabulator:_MAX_UNNAMED_OF_FEW": 4,
            "compiler.summing.tabulator:_MAX_UNSHARED": 2,
        },
        "compiler.summing.tabulator:Tabulator._named",
    ),
    "native circuits": Path({"inference.circuits.small:_MAX_SIZE": 0}, "inference.circuits.evaluation:rows"),
    "packed data": Path(
        {
            "runtime.library.matrices:_MIN_PACKED": 1,
            "runtime.library.associative:_MIN_ROWS": 1,
            "compiler.static.stager:_MIN_LONG_DATA": 1,
        },
        "compiler.static.stager:Stager._is_long_data",
        _found,
    ),
    "native folding": Path(
        {"compiler.tracing.tracer:_STEPS_WORTH_COMPILING": 3, "compiler.tracing.tracer:_ITERATIONS_OF_A_FILTER": 3},
        "compiler.static.specialiser:run_natively",
        _found,
        needs_llvm=True,
    ),
}


def _owner(target):
    module, _, attribute = target.partition(":")
    *classes, name = attribute.split(".")
    return pkgutil.resolve_name(".".join(["ppc", module, *classes])), name


@contextmanager
def forcing(names):
    with ExitStack() as stack:
        for name in names:
            for target, value in PATHS[name].forced.items():
                stack.enter_context(patch.object(*_owner(target), value))
        yield


@contextmanager
def watching():
    """Gives a set that gains the name of each path taken."""
    taken = set()

    def spy_on(name, original):
        def spy(*args, **options):
            result = original(*args, **options)
            if name not in taken and PATHS[name].shows(result, *args):
                taken.add(name)
            return result

        return spy

    with ExitStack() as stack:
        for name, path in PATHS.items():
            owner, attribute = _owner(path.witness)
            stack.enter_context(patch.object(owner, attribute, spy_on(name, getattr(owner, attribute))))
        yield taken
