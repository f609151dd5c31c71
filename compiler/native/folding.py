"""Runs a long loop that has no random or unknown input, such as a Kalman filter over given data, as native code."""

from collections.abc import Sequence

from ppc.compiler.tracing.liveness import Liveness
from ppc.compiler.tracing.simulation import Simulation
from ppc.compiler.tracing.tracer import Exhausted, Tracer
from ppc.grammar import ir
from ppc.grammar.values import Value, vector
from ppc.runtime import shapes
from ppc.runtime.delayed.expressions import Delayed
from ppc.runtime.delayed.graph import Gaussian
from ppc.runtime.delayed.joining import packed, unpacked, without_graph
from ppc.runtime.evaluator import Env
from ppc.runtime.ops import Num, Unknown
from ppc.runtime.stages import Unsupported
from ppc.runtime.values import Primitive

_MAX_UNROLLED = 2_000


class Folding(Simulation):
    """A simulation that runs such loops as it meets them."""

    def shortcut(self, node: ir.Loop, env: Env, values: Sequence[Value]) -> list[Value]:
        return run_natively(self, node, env, values)


class _Folder(Simulation):
    """Goes on from where another tracer is, on the same graph."""

    def __init__(self, other: Tracer) -> None:
        super().__init__(other.context, other.delays, _MAX_UNROLLED)
        self.graph, self.ledger, self.site, self.has_delayed = other.graph, other.ledger, other.site, other.has_delayed
        self.state = other.state
        self._other = other

    def primitive(self, primitive: Primitive, args: Sequence[Value]) -> Value:
        if primitive.name == "param" and any(True for _ in shapes.leaves(self._other.primitive(primitive, args))):
            raise Exhausted("it uses a parameter that is not known")
        return super().primitive(primitive, args)

    def is_time_to_roll(self, iterations: int, cost: int) -> bool:
        return (len(self.loops) == 1 and iterations > 1) or super().is_time_to_roll(iterations, cost)

    def is_worth_peeling(self, before: Sequence[Value], after: Sequence[Value]) -> bool:
        return False  # the other tracer has taken the first iterations

    def collect_undrawn(self, args: Sequence[Value]) -> Sequence[Value]:
        raise Exhausted("it collects values that are not drawn")

    def can_unroll(self) -> bool:
        return len(self.loops) > 1

    def noise(self, name: str, low: float, high: float) -> Num:
        raise Exhausted("it draws")

    def run_once(self, outcome: Value) -> tuple[Value, float]:
        from ppc.compiler.native.kernel import Kernel  # LLVM is slow to load

        live = Liveness(self.root, list(shapes.leaves(outcome)))
        if any(term.scope.stage is not self for term in live.terms.values()):
            raise Unsupported("it uses a value that is not known")
        return Kernel(self.finished(outcome), False, self.context).run_one()


def run_natively(machine: Tracer, node: ir.Loop, env: Env, values: Sequence[Value]) -> list[Value]:
    """The loop's value, with the graph and the weight brought up to date, or nothing if it cannot be done."""
    start, count, graph, past = machine.mark(), machine.count, machine.graph, machine.graph.version
    folder = _Folder(machine)
    try:
        ends = folder.run(folder.attempt(folder.loop(node, dict(env), values)))
        result = folder.reportable(ends[0].value) if ends else None  # with no way out, the kernel will say so
        touched = [variable for variables in graph.since(past) for variable in variables]
        pattern = [
            (each, list(each.distribution.slopes) if isinstance(each.distribution, Gaussian) else [])
            for each in touched
        ]
        outcome = vector([result, without_graph(folder.state), vector(packed(*entry) for entry in pattern)])
        known, log_weight = folder.run_once(outcome) if machine.count == count else (None, 0.0)
    except (Unsupported, Unknown):
        return []
    finally:
        machine.go_back(start)
    if known is None or not ends:
        return []

    def adopted(number: Delayed) -> Delayed:
        number.owner = machine
        return number

    result, machine.state, distributions = shapes.map_leaves(known, adopted, Delayed)
    machine.has_delayed |= folder.has_delayed
    for (variable, parents), numbers in zip(pattern, distributions, strict=True):
        graph.assign(variable, unpacked(numbers, parents))
    machine.weigh(log_weight)
    return [result]
