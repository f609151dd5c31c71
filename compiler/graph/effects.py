"""What a piece of source may do, found without running it."""

from types import MappingProxyType

from ppc.compiler.graph.terms import NO_EFFECT, Effect, is_endless_call
from ppc.grammar import ir
from ppc.runtime.values import Primitive

MEMOISERS = ("mem", "memoize")

# Library functions that are not looked into, and primitives. Any other primitive that needs the machine uses its state.
_DECLARED = MappingProxyType({
    **dict.fromkeys(["sample", "sample*"], Effect.DRAWS),
    **dict.fromkeys(["observe", "factor"], Effect.WEIGHS),
    **dict.fromkeys(["apply", "observe*", "log-density", "ppc/eagerly", "ppc/tabulate", "iterate"], NO_EFFECT),
    **dict.fromkeys(["some", "every?", "get-in", "reductions", "ppc/count-while"], NO_EFFECT),  # each ends its own loop
    # What these make draws only when it is sampled, as any distribution does.
    **dict.fromkeys(["mixture", "mixture-logit", "discrete-logit"], NO_EFFECT),
    **dict.fromkeys(["dirichlet-multinomial", "lkj", "ordered"], NO_EFFECT),
    **dict.fromkeys(["cdf", "log-cdf", "log-ccdf", "ode"], NO_EFFECT),  # these fail only as arithmetic does
    "reduced": Effect.ENDS_EARLY,
})  # fmt: skip


def memoised_function(definition: ir.Definition) -> ir.Node | None:
    """The function, if this is `(def name (mem function))`."""
    node = definition.node
    is_memoised = isinstance(node, ir.Call) and ir.callee(node) in MEMOISERS and len(node.args) == 1
    return ir.children(node)[1] if is_memoised else None


class Effects:
    def __init__(self) -> None:
        self._own: dict[ir.Node, tuple[Effect, list[ir.Builtin | ir.Definition]]] = {}

    def of_target(self, target: ir.Builtin | ir.Definition) -> Effect:
        return self._reached(NO_EFFECT, [target])

    def of_code(self, node: ir.Node) -> Effect:
        return self._reached(*self._scanned(node))

    def _reached(self, found: Effect, targets: list[ir.Builtin | ir.Definition]) -> Effect:
        seen, waiting = set(targets), list(targets)
        while waiting:
            target = waiting.pop()
            if ir.is_standard(target) and target.name in _DECLARED:
                found |= _DECLARED[target.name]
            elif isinstance(target, Primitive):
                found |= Effect.STATE if target.is_effectful else Effect.FAILS if target.always_fails else NO_EFFECT
            elif isinstance(target, ir.Definition):
                own, more = self._scanned(target.node)
                found |= own | (Effect.MEMO if memoised_function(target) else NO_EFFECT)
                waiting += [each for each in more if each not in seen]
                seen.update(more)
        return found

    def _scanned(self, root: ir.Node) -> tuple[Effect, list[ir.Builtin | ir.Definition]]:
        if root not in self._own:
            nodes = list(ir.walk(root))
            calls = [node for node in nodes if isinstance(node, ir.Call) and not node.span.source.is_library]
            is_endless = any(is_endless_call(ir.callee(node), len(node.args)) for node in calls)
            targets = dict.fromkeys(node.target for node in nodes if isinstance(node, ir.Global))
            self._own[root] = Effect.ENDLESS if is_endless else NO_EFFECT, list(targets)
        return self._own[root]
