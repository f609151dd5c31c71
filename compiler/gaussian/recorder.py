"""Runs a query once, on affine forms, and records its network. It gives up at anything else that is random."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial, reduce
from typing import TypeVar

import numpy as np

from ppc.compiler.gaussian.forms import Form, Forms, repeated
from ppc.compiler.gaussian.network import Block, Network
from ppc.compiler.gaussian.rolling import rolled
from ppc.compiler.gaussian.unrolling import record_iterations
from ppc.compiler.tracing.tracer import step_budget
from ppc.grammar import ir
from ppc.grammar.values import Seq, Value
from ppc.runtime import shapes
from ppc.runtime.coercion import floating
from ppc.runtime.distributions import Dist
from ppc.runtime.distributions.continuous import normal
from ppc.runtime.distributions.multivariate import mvn
from ppc.runtime.evaluator import CALLER, Context, Env, Evaluator, Piece, Steps
from ppc.runtime.library.matrices import as_array
from ppc.runtime.ops import Num, Unknown
from ppc.runtime.population import Array
from ppc.runtime.stages import Unsupported
from ppc.runtime.stores import whole
from ppc.runtime.values import Again, Primitive

Found = TypeVar("Found")

_STEPS_BETWEEN_LOOKS, _MAX_ENTRIES = 100, 2**25
_MAX_REMEMBERED = 16
_ITERATIONS_WORTH_A_TRACE = 128  # so many are taken first, and so many must be left
_MAX_ROLLED_PARENTS = 64  # in an iteration
_MIN_VECTOR = 5  # NumPy's overhead is more than shorter ones cost as numbers
_PRODUCTS, _SCALINGS = ("mmul", "dot", "inner-product"), ("mul", "emul", "scale")


class Recorder(Evaluator[None]):
    """Now and then, `on_length` is told how many steps it has taken or is about to."""

    def __init__(self, context: Context, on_length: "Callable[[Recorder, int], None] | None" = None) -> None:
        super().__init__(context, None)
        self._on_length = on_length
        self.network, self.max_steps = Network(), _STEPS_BETWEEN_LOOKS
        self.log_weight = 0.0  # of what depends on no variable
        self.sites: set[ir.Node] = set()  # that made a variable, or observed one
        self.width = 0  # the most variables in one mean, or in one collection that grew between observations
        self._unrolled: set[tuple[ir.Loop, ir.Node | None]] = set()  # that are not worth another try
        self._remembered: dict[tuple[object, ...], tuple[Seq, Value]] = {}
        self._shortcuts: dict[str, Callable[[Sequence[Value]], Value]] = {
            "normal": self._normal,
            "mvn": self._mvn,
            "add": partial(self._folded, self._sum),
            "sub": partial(self._folded, partial(self._sum, is_difference=True)),
            **dict.fromkeys(_PRODUCTS, partial(self._folded, self._product)),
            **dict.fromkeys(_SCALINGS, partial(self._folded, self._scaled)),
            **dict.fromkeys(["conj", "ppc/push"], self._note_collection),
        }

    def primitive(self, primitive: Primitive, args: Sequence[Value]) -> Value:
        shortcut = self._shortcuts.get(primitive.name)
        value = shortcut(args) if shortcut else None
        return super().primitive(primitive, args) if value is None else value

    def out_of_steps(self) -> None:
        self.check_length(self.steps)
        self.max_steps = self.steps + _STEPS_BETWEEN_LOOKS

    def check_length(self, steps: int) -> None:
        if self._on_length:
            self._on_length(self, steps)
        if steps > step_budget(self.context) or len(self.network.parents) + self.network.size > _MAX_ENTRIES:
            raise Unsupported("it is too long")

    def iterations(self, node: ir.Loop, env: Env, values: Sequence[Value]) -> Steps:
        network, iterations = self.network, 0
        steps, size, parents, blocks = self.steps, network.size, len(network.parents), len(network.blocks)
        while type(outcome := (yield self.iteration(node, env, values))) is Again:
            values, iterations = outcome.values, iterations + 1
            is_due = iterations == _ITERATIONS_WORTH_A_TRACE and len(network.blocks) == blocks and network.size > size
            if is_due and len(network.parents) - parents <= _MAX_ROLLED_PARENTS * iterations:
                more, values = self._rest(node, env, values, (self.steps - steps) // iterations)
                iterations += more
            self.limit_iterations(iterations, node, env)
        return outcome

    def _rest(self, node: ir.Loop, env: Env, values: Sequence[Value], steps: int) -> tuple[int, Sequence[Value]]:
        """Take all but the last iteration at once, if that can be done. Gives how many, and the values after them."""
        key, state = (node, env[CALLER]), self.state
        iteration = None if key in self._unrolled else rolled(self.context, node, env, values, state)
        if iteration and iteration.iterations >= _ITERATIONS_WORTH_A_TRACE and self.state is state:
            self.check_length(self.steps + steps * iteration.iterations)
            with suppress(Unsupported, Unknown):
                log_weight, (self.state, *values) = record_iterations(iteration, self.network)
                self.steps, self.sites = self.steps + steps * iteration.iterations, self.sites | iteration.sites
                self.weigh(log_weight)
                return iteration.iterations, values
        self._unrolled.add(key)
        return 0, values

    def decide(self, primitive: Primitive, args: Sequence[Value], blocker: Value) -> Value:
        raise Unsupported("it needs the value of a variable")

    def rejoin(self, home: None, pieces: Sequence[Piece[None]], is_whole: bool) -> Piece[None]:
        return pieces[0]

    def settled(self, value: Value) -> Value:
        for _ in shapes.leaves(value):
            raise Unsupported("it needs the value of a variable")
        return value

    def weigh(self, log_weight: Num) -> None:
        self.log_weight += log_weight
        if not math.isfinite(self.log_weight):
            raise Unsupported("its weight is not finite")

    # Draws and observations.

    def sample(self, dist: Dist) -> Value:
        if dist.family is normal:
            return Form(0.0, ((self._add_variable(dist, 0.0), 1.0),))
        drawn = self.network.add_block(self._block(dist))
        return whole(Forms.of(np.zeros(len(drawn)), drawn))

    def observe(self, dist: Dist, value: Value) -> None:
        if dist.family is normal and type(dist.args[0]) is Form:
            self._add_variable(dist, value if type(value) is float else floating(self.settled(value)))
        elif dist.family is mvn:
            block, numbers = self._block(dist), _constant(value)
            if numbers is None or numbers.shape != block.offset.shape:
                raise Unsupported("it observes something other than numbers")
            self.network.add_block(block._replace(offset=block.offset - numbers))
        else:
            self.weigh(self.log_density(dist, value))
            return
        self.network.observe_latest()

    def _add_variable(self, dist: Dist, less: float) -> int:
        (mean, sd), network = dist.params, self.network
        if type(mean) is Form:
            before = len(network.parents)
            mean.spell(network)
            mean, self.width = mean.offset, max(self.width, len(network.parents) - before)
        self.sites.add(self.site)
        return network.add_variable(mean - less, sd)

    def _block(self, dist: Dist) -> Block:
        mean = self._operand(dist.args[0]) if dist.family is mvn else None
        noise = None if mean is None else self._once(_root, dist.args[1])
        if mean is None or noise is None:
            raise Unsupported("it has a draw that is not Gaussian")
        self.sites.add(self.site)
        self.width = max(self.width, len(mean))
        return Block(mean.offset, mean.terms, noise) if isinstance(mean, Forms) else Block(mean, (), noise)

    # Shortcuts. Each gives None to leave the call, and any complaint about it, to the library.

    def _normal(self, args: Sequence[Value]) -> Dist | None:
        if len(args) != 2 or type(args[0]) is not Form or type(args[1]) not in (int, float):
            return None
        dist = Dist(normal, args)
        dist.coerced = list(args)
        return dist if 0 < args[1] < math.inf and math.isfinite(args[0].offset) else None

    def _mvn(self, args: Sequence[Value]) -> Dist | None:
        mean = self._operand(args[0]) if len(args) == 2 else None
        if mean is None or (root := self._once(_root, args[1])) is None:
            return None
        offset = mean.offset if isinstance(mean, Forms) else mean
        return Dist(mvn, args) if offset.shape == root.shape[:1] and not math.isnan(offset.sum()) else None

    def _note_collection(self, args: Sequence[Value]) -> None:
        if self.network.observed and len(args) == 2 and type(args[0]) is Seq and args[0].size > self.width:
            item = args[1]
            if type(item) is Form or any(True for _ in shapes.leaves(item)):
                self.width = args[0].size

    def _folded(self, combine: Callable[[Value, Value], Value], args: Sequence[Value]) -> Value:
        vectors = [arg for arg in args if type(arg) is Seq and (arg.size >= _MIN_VECTOR or type(arg.store) is Forms)]
        if len(args) < 2 or not vectors:
            return None
        return reduce(lambda a, b: None if a is None else combine(a, b), args)

    def _product(self, first: Value, second: Value) -> Value:
        a, b = self._operand(first), self._operand(second)
        if isinstance(a, Forms) and isinstance(b, np.ndarray):
            a, b = b.T, a
        if not isinstance(a, np.ndarray) or not isinstance(b, Forms) or a.shape[-1] != len(b) or a.ndim > 2:
            return None
        product = b.transformed(a[None] if a.ndim == 1 else a, self.network)
        return product[0] if a.ndim == 1 else whole(product)

    def _scaled(self, first: Value, second: Value) -> Value:
        forms, factor = self._forms_and_other(first, second)
        if forms is None or not isinstance(factor, np.ndarray):
            return None
        return whole(forms.transformed(factor, self.network))

    def _sum(self, first: Value, second: Value, *, is_difference: bool = False) -> Value:
        if is_difference:
            constant = self._operand(second)
            second = -constant if isinstance(constant, np.ndarray) else self._scaled(second, -1.0)
        forms, other = self._forms_and_other(first, second)
        return None if forms is None or other is None else whole(forms.plus(other, self.network))

    def _forms_and_other(self, first: Value, second: Value) -> tuple[Forms | None, Forms | Array | None]:
        """In either order, and of one length. A number is repeated."""
        a, b = (each if type(each) in (float, int, np.ndarray) else self._operand(each) for each in (first, second))
        a, b = (a, b) if isinstance(a, Forms) else (b, a)
        if not isinstance(a, Forms) or b is None:
            return None, None
        b = repeated(floating(b), len(a)) if isinstance(b, int | float) else b
        return a, b if (b.offset if isinstance(b, Forms) else b).shape == a.offset.shape else None

    def _operand(self, value: Value) -> Forms | Array | None:
        if type(value) is not Seq:
            return None
        if type(store := value.store) is Forms and value.size == len(store) and value.step == 1:
            return store
        return as_array(value) if value.is_packed and not isinstance(store, range) else self._once(self._read, value)

    def _read(self, items: Seq) -> Forms | Array | None:
        if not any(type(item) is Form for item in items):
            return _constant(items)
        numbers = [item if type(item) is Form else floating(item) for item in items]
        variables = [each.name_in(self.network) if type(each) is Form else self._zero() for each in numbers]
        offset = np.array([each.offset if type(each) is Form else each for each in numbers])
        return Forms.of(offset, np.array(variables, np.int64))

    def _zero(self) -> int:
        return self.network.add_variable(0.0, 0.0)

    def _once(self, read: Callable[[Seq], Found], value: Value) -> Found | None:
        """A loop uses the same few matrices in each iteration."""
        if type(value) is not Seq:
            return None
        key = (read, id(value.store), value.start, value.size, value.step)
        entry = self._remembered.pop(key) if key in self._remembered else (value, read(value))
        self._remembered[key] = entry
        if len(self._remembered) > _MAX_REMEMBERED:
            del self._remembered[next(iter(self._remembered))]
        found: Found = entry[1]
        return found


def _constant(value: Value) -> Array | None:
    return as_array(value, floats_only=False)


def _root(covariance: Seq) -> Array | None:
    """Its lower factor, or the diagonal of that if there is no more."""
    matrix = _constant(covariance)
    if matrix is None or matrix.ndim != 2 or matrix.shape != matrix.T.shape or not np.isfinite(matrix).all():
        return None
    if not (matrix.diagonal() > 0).all():
        return None
    if np.count_nonzero(matrix) == len(matrix):
        return np.sqrt(matrix.diagonal())
    if not (matrix == matrix.T).all():  # the library knows how much rounding to allow
        mvn(Seq([0.0] * len(matrix), True, 0, len(matrix), 1), covariance)
    try:
        return np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return None
