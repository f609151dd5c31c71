"""Traces one iteration that stands for the rest of a long loop, with its Gaussian variables as statements."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ppc.compiler.gaussian.forms import Form
from ppc.compiler.tracing.constant_evaluation import ConstantLoop
from ppc.compiler.tracing.terms import Scope, Statement, Store, Term
from ppc.compiler.tracing.tracer import Tracer
from ppc.grammar import ir
from ppc.grammar.errors import Error
from ppc.grammar.values import Seq, Value, vector
from ppc.runtime import shapes
from ppc.runtime.coercion import floating
from ppc.runtime.delayed.machine import never
from ppc.runtime.distributions import Dist
from ppc.runtime.distributions.continuous import normal
from ppc.runtime.evaluator import Context, Env, Exit, Steps
from ppc.runtime.ops import Kind, Num, Unknown
from ppc.runtime.stages import Unsupported
from ppc.runtime.values import Primitive, State, Window

_MAX_TERMS = 4_000


class Variate(Term):
    """A variable that the iteration makes, or an earlier `Form`, which is then its `op`."""

    __slots__ = ()

    def __init__(self, scope: Scope, form: Form | None = None) -> None:
        super().__init__(scope, Kind.FLOAT, form)
        self.is_random = True


@dataclass(eq=False)
class Unit(Statement):
    """Where `guard` holds, a normal variable. One with no `variate` is observed to be zero."""

    guard: Num
    variate: Variate | None
    mean: Num
    sd: Num


class Iteration(NamedTuple):
    """It stands for so many `iterations`, after which only the last is left. `template` is the state and the values."""

    loop: Scope
    template: Value
    constant_loop: ConstantLoop
    sites: set[ir.Node]
    earlier: list[Variate]
    first_stores: list[Store]  # of what its vectors held before

    @property
    def iterations(self) -> int:
        return self.constant_loop.iterations - 1


def rolled(context: Context, node: ir.Loop, env: Env, values: Sequence[Value], state: State) -> Iteration | None:
    """None if an iteration is anything but normal draws and observations, or if the data do not decide its way."""
    tracer = _Roller(context, node)
    try:
        state, outer, values = tracer.adopted(vector([state, vector(env.values()), vector(values)]))
        tracer.state, steps = state, tracer.roll(node, dict(zip(env, outer, strict=True)), list(values))
        tracer.loops.append(Exit())
        tracer.run(tracer.attempt(steps))
        statements = tracer.root.statements
        stores = [each for each in statements if isinstance(each, Store)]
        if len(statements) != len(stores) + 1 or not isinstance(loop := statements[-1], Scope):
            return None
        constant_loop = ConstantLoop(loop)
    except (Unsupported, Unknown, Error):
        return None
    return Iteration(loop, tracer.template, constant_loop, tracer.sites, list(tracer.earlier.values()), stores)


class _Roller(Tracer):
    def __init__(self, context: Context, node: ir.Loop) -> None:
        super().__init__(context, never, _MAX_TERMS, _MAX_TERMS)
        self.site, self.sites = node, set[ir.Node]()
        self.template: Value = None
        self.earlier: dict[int, Variate] = {}

    def adopted(self, value: Value) -> Value:
        """With a term for each form. A sequence that makes its own items would call back to the recorder."""
        if any(isinstance(part, Window) and not isinstance(part.source, Seq) for part in shapes.contents(value)):
            raise Unsupported("it uses an endless sequence")

        def variate_of(form: Value) -> Variate:
            if type(form) is not Form:
                raise Unsupported("it holds a value that is not linear")
            if id(form) not in self.earlier:
                self.refunded += 1
                self.earlier[id(form)] = Variate(self.root, form)
            return self.earlier[id(form)]

        return shapes.map_leaves(value, variate_of)

    def roll(self, node: ir.Loop, env: Env, values: Sequence[Value]) -> Steps:
        if self.scope is not self.root:
            raise Unsupported("it has a long loop inside")
        return super().roll(node, env, values)

    def iteration(self, node: ir.Loop, env: Env, values: Sequence[Value]) -> Steps:
        if len(self.loops) == 1:
            self.template = vector([self.state, *values])
        return super().iteration(node, env, values)

    def primitive(self, primitive: Primitive, args: Sequence[Value]) -> Value:
        if primitive.name != "normal" or len(args) != 2 or not getattr(args[0], "is_random", False):
            return super().primitive(primitive, args)
        dist = Dist(normal, args)  # its mean is checked later, by its numbers
        dist.coerced = [args[0], normal(0.0, args[1]).params[1]]
        return dist

    def sample(self, dist: Dist) -> Value:
        if dist.family is not normal:
            raise Unsupported("it has a draw that is not normal")
        self._add(variate := Variate(self.scope), *dist.params)
        return variate

    def observe(self, dist: Dist, value: Value) -> None:
        if dist.family is not normal or not getattr(dist.args[0], "is_random", False):
            return self.weigh(dist.log_density(value))
        if getattr(value := floating(value), "is_random", False):
            raise Unsupported("it needs the value of a variable")
        mean, sd = dist.params
        self._add(None, mean - value, sd)

    def _add(self, variate: Variate | None, mean: Num, sd: Num) -> None:
        self.sites.add(self.site)
        self.emit(Unit(self.guard, variate, mean, sd))
