"""What all runs of one program share: the values of its top-level definitions, and its limits."""

from threading import RLock

import numpy as np

from ppc.grammar import ir
from ppc.grammar.errors import Error
from ppc.grammar.values import Value
from ppc.runtime.batch import Batch
from ppc.runtime.evaluator import MAX_TURNS, Gone
from ppc.runtime.islands import Layout
from ppc.runtime.ops import Num
from ppc.runtime.values import Closure


class Context:
    """A definition is evaluated once, when first needed. Its name seeds its draws, so all runs see the same."""

    def __init__(self, data_size: int = 0) -> None:
        self.data_size = data_size
        self.values: dict[ir.Definition, Value] = {}
        self._begun: set[ir.Definition] = set()
        self._lock = RLock()

    @property
    def max_turns(self) -> int:
        return MAX_TURNS + 2 * self.data_size

    def value(self, definition: ir.Definition) -> Value:
        if definition not in self.values:
            with self._lock:
                if definition not in self.values:
                    self.values[definition] = self._evaluate(definition)
        return self.values[definition]

    def _evaluate(self, definition: ir.Definition) -> Value:
        if isinstance(definition.node, ir.Fn):
            return Closure(definition.node, ())
        if definition in self._begun:
            raise Error(f"{definition.name} is defined in terms of itself")
        self._begun.add(definition)
        try:
            machine = _Unweighted(self, Layout(1), np.random.default_rng(list(definition.name.encode())))
            value = machine.execute(definition.node, {})
        finally:
            self._begun.remove(definition)
        return value

    def evaluate_once(self, node: ir.Node, seed: int | None) -> Value:
        machine = Batch(self, Layout(1), np.random.default_rng(seed))
        try:
            return machine.execute(node, {})
        except Gone:
            raise Error("this gives the run a weight of zero", machine.site.span) from None


class _Unweighted(Batch):
    def weigh(self, log_weight: Num) -> None:
        raise Error("observe and factor belong in a query, not in a top-level definition")
