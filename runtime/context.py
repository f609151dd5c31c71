"""What all runs of one program share: the values of its top-level definitions, and its limits."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import RLock

import numpy as np

from ppc.grammar import ir
from ppc.grammar.errors import Error
from ppc.grammar.values import Value
from ppc.grammar.versions import Version
from ppc.runtime import shapes
from ppc.runtime.batch import Batch
from ppc.runtime.evaluator import MAX_ITERATIONS, NoLiveParticles
from ppc.runtime.islands import Layout
from ppc.runtime.limits import Limits
from ppc.runtime.values import Closure, Window


class Context:
    """A definition is evaluated once, when first needed. Its name seeds its draws, so all runs see the same."""

    def __init__(self, data_size: int = 0) -> None:
        self.data_size = data_size
        self.effort = 1.0  # that of the latest request
        self.limits = Limits()
        self.values: dict[ir.Definition, Value] = {}
        self._begun: set[ir.Definition] = set()
        self._lock = RLock()

    @property
    def max_iterations(self) -> int:
        return int(max(1.0, self.effort) * (MAX_ITERATIONS + 2 * self.data_size))

    @contextmanager
    def within(self, limits: Limits) -> Iterator[None]:
        outer, self.limits = self.limits, limits
        try:
            yield
        finally:
            self.limits = outer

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
            machine = Batch(self, Layout(1), np.random.default_rng(list(definition.name.encode())))
            machine.on_weight = _refuse_weight
            value = machine.execute(definition.node, {})
        finally:
            self._begun.remove(definition)
        if isinstance(definition, Version) and definition.history.dated:
            _check_keeps_nothing_dated(definition, value)
        return value

    def evaluate_once(self, node: ir.Node, seed: int | None) -> Value:
        machine = Batch(self, Layout(1), np.random.default_rng(seed))
        try:
            return machine.execute(node, {})
        except NoLiveParticles:
            raise Error("this gives the run a weight of zero", machine.site.span) from None


def _check_keeps_nothing_dated(definition: Version, value: Value) -> None:
    """A function in a def's value would go on seeing the versions of the def's time."""
    parts = list(shapes.contents(value))
    kept: list[ir.Node] = [part.code for part in parts if isinstance(part, Closure)]
    if any(isinstance(part, Window) and part.is_endless for part in parts):  # it hides its function
        kept.append(definition.node)
    for code in dict.fromkeys(kept):
        for name in filter(definition.history.dated.__contains__, ir.walk(code)):
            message = f"{name.span.text} changes after this def keeps a function that uses it; move the def down"
            raise Error(message, definition.span)


def _refuse_weight(_: object) -> None:
    raise Error("observe and factor belong in a query, not in a top-level definition")
