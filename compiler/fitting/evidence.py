"""Traces the evidence of queries as a function of their parameters. Each random variable must have a closed form."""

import sys
from collections.abc import Callable, Sequence

from ppc.compiler.native.folding import Folding
from ppc.compiler.tracing.chance import remove_chance
from ppc.compiler.tracing.terms import Scope, Term, Weigh
from ppc.grammar import ir
from ppc.grammar.errors import Error
from ppc.grammar.values import Value, vector
from ppc.runtime import shapes
from ppc.runtime.delayed.expressions import Delayed
from ppc.runtime.delayed.graph import Variable
from ppc.runtime.delayed.machine import always
from ppc.runtime.distributions import Dist
from ppc.runtime.evaluator import CALLER, Context, Steps
from ppc.runtime.ops import Unknown
from ppc.runtime.stages import Unsupported
from ppc.runtime.values import Primitive, State

Parameters = Callable[[Scope, Value], Value]  # the value, made of `Coordinate` terms, that has a name

_MAX_TERMS = 100_000
_SHORT = 400  # terms of a loop that is not worth rolling

# Ends one of several independent cases in a program, so that the next remembers nothing of it.
END_CASE = Primitive("ppc/end-case", True, lambda machine: setattr(machine, "state", State()), True)


class NoClosedForm(Error):
    is_finite = False  # the variable could in principle be summed out


def trace_evidence(body: ir.Node, context: Context, parameters: Parameters) -> Scope:
    """A trace with no draws, whose weight is the evidence. It raises `Unsupported` if there can be no trace at all."""
    obstacles: list[Exception] = []
    is_collecting = False
    for max_unrolled, is_forgetful in ((_SHORT, False), (_SHORT, True), (_MAX_TERMS, False)):
        tracer = _Evidence(context, parameters, max_unrolled, is_forgetful)
        try:
            tracer.run(tracer.attempt(tracer.whole_query(body)))
        except (Unsupported, Unknown) as reason:
            unknown = Unsupported(f"{tracer.site.span} needs a value whose shape depends on a draw or a parameter")
            obstacles.append(reason if isinstance(reason, Unsupported) else unknown)
        else:
            if not (chance := remove_chance(tracer.root)):
                tracer.max_terms = sys.maxsize  # the gradient adds a few terms for each
                return tracer.root
            obstacles.append(tracer.no_closed_form(*chance))
        is_collecting |= tracer.is_collecting
        if not tracer.has_rolled:
            break
    if is_collecting and isinstance(obstacles[0], Error) and isinstance(obstacles[-1], Unsupported):
        obstacles[0].message += "; if it is read back from a growing vector, carry it beside the vector too"
    raise obstacles[0]


class _Evidence(Folding):
    """One that `is_forgetful` collects noise in place of undrawn values, hoping that only the result has them."""

    def __init__(self, context: Context, parameters: Parameters, max_unrolled: int, is_forgetful: bool) -> None:
        super().__init__(context, always, max_unrolled)
        self.max_terms = _MAX_TERMS
        self._parameters, self._is_forgetful = parameters, is_forgetful
        self.is_collecting = False  # a rolled loop has drawn a value in order to put it in a vector
        self._drawing: tuple[Variable, Dist] | None = None
        self._values: dict[Variable, Value] = {}
        self._drawn: dict[int, tuple[Variable, Dist | None]] = {}  # what each standard draw was made for

    def whole_query(self, body: ir.Node) -> Steps:
        self.site = body
        yield self.define_with_params(body)
        if self.has_delayed or self.last_draw or any(isinstance(each, Weigh) for each in self.root.statements):
            raise Error("a top-level definition that uses a param cannot also sample or observe")
        yield self.evaluate(body, {CALLER: None})

    def primitive(self, primitive: Primitive, args: Sequence[Value]) -> Value:
        if self._is_forgetful and primitive.name in ("conj", "ppc/push") and args:
            args = [args[0], *shapes.map_leaves(vector(args[1:]), lambda _: self.normal(), Delayed)]
        value = super().primitive(primitive, args)
        return self._parameters(self.root, args[0]) if primitive.name == "param" else value

    def collect_undrawn(self, args: Sequence[Value]) -> Sequence[Value]:
        self.is_collecting = True
        return super().collect_undrawn(args)

    def draw_variable(self, variable: Variable, dist: Dist) -> Value:
        return self._draw_for(variable, dist)

    def draw(self, dist: Dist) -> Value:
        return self._draw_for(Variable(self.site), dist)

    def _draw_for(self, variable: Variable, dist: Dist) -> Value:
        outer, self._drawing = self._drawing, self._drawing or (variable, dist)
        try:
            self._values[variable] = super().draw(dist)
        finally:
            self._drawing = outer
        return self._values[variable]

    def noise(self, name: str, low: float, high: float) -> Term:
        draw = super().noise(name, low, high)
        self._drawn[draw.number] = self._drawing or (Variable(self.site), None)
        return draw

    def no_closed_form(self, draw: Term, weight: Weigh) -> NoClosedForm:
        variable, dist = self._drawn[draw.number]
        subject = variable.name or getattr(self._values.get(variable), "name", None) or "this variable"
        message = f"fit needs the exact evidence, but line {weight.site.span.line} depends on {subject}"
        error = NoClosedForm(f"{message}, which has no closed form", (variable.site or weight.site).span)
        error.is_finite = bool(dist and (dist.family.outcomes or dist.family.options))
        return error
