"""Traces a query for a kernel that runs particles. Only here may a map have keys that differ between them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ppc.compiler.native.folding import Folding
from ppc.compiler.tracing.averaging import average_coins
from ppc.compiler.tracing.simulation import Trace, trace_with
from ppc.compiler.tracing.strength_reduction import reduce_strength
from ppc.compiler.tracing.terms import Term
from ppc.compiler.tracing.tracer import Exhausted
from ppc.grammar import ir
from ppc.grammar.values import TYPE_KEY, Map, Value, seq
from ppc.runtime import shapes
from ppc.runtime.delayed.machine import Delays
from ppc.runtime.delayed.reporting import outcome
from ppc.runtime.evaluator import CALLER, Context, Steps
from ppc.runtime.open_maps import OpenMap
from ppc.runtime.ops import Kind, Unknown
from ppc.runtime.values import Primitive

_FEW_CASES = 4
_MAX_OPEN_KEYS = 24  # each is compared with all the others
_OPEN_GET = Primitive("ppc/open-get", True, OpenMap.get, False)


class _NeedsKeys(Exhausted):
    """An open map will not do, so the trace must start again, and part the particles by their keys."""


def trace(body: ir.Node, context: Context, delays: Delays, averages: bool = False) -> Trace:
    tracer: Folding
    try:
        tracer, value = trace_with(partial(_Opening, context, delays), body, is_filter=True)
    except _NeedsKeys:
        tracer, value = trace_with(partial(Folding, context, delays), body, is_filter=True)
    found = tracer.finished(value)
    tracer.max_terms += 20 * tracer.count  # what is made now takes the place of other terms
    outputs = list(shapes.leaves(value))
    has_averaged = averages and average_coins(found.root, outputs)
    reduce_strength(found.root, outputs)
    return replace(found, has_averaged=has_averaged)


class _Opening(Folding):
    _has_open_maps = False

    def whole_query(self, body: ir.Node) -> Steps:
        try:
            value = yield outcome(self, (yield self.evaluate(body, {CALLER: None})))
        except Unknown as unknown:
            self._refuse_open_maps(unknown.value)
            raise
        self._refuse_open_maps(value)
        return self.reportable(value)

    def decide(self, primitive: Primitive, args: Sequence[Value], blocker: Value) -> Value:
        """A map that gets a key of many possible values becomes open. It can then only be read or added to."""
        table, name = args[0] if args else None, primitive.name
        if name == "assoc" and len(args) == 3 and not self._rolling:
            if type(table) is Map and not table.entry(TYPE_KEY) and blocker is args[1] and self._is_wide(blocker):
                table = OpenMap([part for entry in table.entries() for part in entry])
                self._has_open_maps = True
            if isinstance(table, OpenMap) and len(table.writes) < 2 * _MAX_OPEN_KEYS:
                return OpenMap([*table.writes, self.settled(args[1]), args[2]])
        if name == "get" and blocker is table and isinstance(table, OpenMap):
            return self.primitive(_OPEN_GET, args)
        self._refuse_open_maps(seq(args))
        return super().decide(primitive, args, blocker)

    def _is_wide(self, key: Value) -> bool:
        """Whether it is a number that can take many values, and not because it comes from the data."""
        if not isinstance(key, Term) or key.kind is not Kind.INT:
            return isinstance(key, Term) and key.kind is Kind.FLOAT
        found = self._possible(key)
        return not found or (len(found.values) > _FEW_CASES and not found.is_data)

    def _refuse_open_maps(self, value: Value) -> None:
        if self._has_open_maps and any(isinstance(part, OpenMap) for part in shapes.contents(value)):
            raise _NeedsKeys("it needs to know the keys of a map")
