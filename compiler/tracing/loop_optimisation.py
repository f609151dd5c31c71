"""The passes over loops that come before a gradient."""

from collections.abc import Sequence

from ppc.compiler.tracing.counted_loops import count_loops
from ppc.compiler.tracing.liveness import loops_in
from ppc.compiler.tracing.products import find_products
from ppc.compiler.tracing.terms import Scope
from ppc.runtime.ops import Num


def optimise_loops(root: Scope, outputs: Sequence[Num], max_iterations: int) -> list[Num]:
    """The root gets new statements. Gives the terms that now stand for the outputs."""
    if not loops_in(root):
        return list(outputs)
    return find_products(root, count_loops(root, outputs, max_iterations))
