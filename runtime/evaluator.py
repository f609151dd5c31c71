"""The one interpreter of IR. Running, tracing and compiling are subclasses of it.

Evaluation is a tree of generators driven from an explicit stack, so a program's recursion uses
none of Python's. A subclass says what a draw and a weight are, and how particles part and rejoin.
"""

from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Protocol, TypeAlias, TypeVar

from ppc.grammar import ir
from ppc.grammar.errors import Error, counted, is_arity_fault
from ppc.grammar.values import Seq, Value, seq
from ppc.runtime import shapes
from ppc.runtime.coercion import equal, truth
from ppc.runtime.distributions import Dist
from ppc.runtime.library.associative import invoke
from ppc.runtime.library.sequences import MAX_ITEMS
from ppc.runtime.ops import Num, Undecided, Unknown, Varying
from ppc.runtime.values import Again, Choice, Closure, Primitive, State, describe, locate

if TYPE_CHECKING:
    from ppc.runtime.limits import Limits

MAX_DEPTH = 200_000  # expressions that wait for a value; a call that is not a tail call adds one or two
MAX_ITERATIONS = 1_000_000

# Counted work is in nominal nanoseconds, so that engines can be compared, and runs ended, without a clock.
WORK_PER_STEP, WORK_PER_COLUMN, WORK_PER_ENTRY = 10_000, 5_000, 3
_STEPS_BETWEEN_CHARGES, _LONG_SEQUENCE, _WORK_PER_ITEM = 64, 4_096, 20

Steps: TypeAlias = Generator["Steps", Value, Value]
Env = dict[ir.Var, Value]
Place = TypeVar("Place")

# Inside a library function, this names the user's call, at which errors should point.
CALLER = ir.Var("caller")


class Context(Protocol):
    data_size: int
    limits: "Limits"

    @property
    def max_iterations(self) -> int: ...

    def value(self, definition: ir.Definition) -> Value: ...


class NoLiveParticles(Exception):
    """No particle goes on from here: each has thrown, left its loop, or lost all its weight."""


class Delegated(Exception):
    """A simple primitive has met a function of the program, and leaves it to these steps."""

    def __init__(self, steps: Steps) -> None:
        self.steps = steps


class Piece(NamedTuple, Generic[Place]):
    """Some particles that wait to rejoin the others."""

    place: Place
    value: Value
    state: State


@dataclass
class Exit(Generic[Place]):
    """The end of a loop or of a `catch`, and those that have reached it."""

    tag: Value = None
    pieces: list[Piece[Place]] = field(default_factory=list)


class PastLimit(Error):
    """The program seems not to end."""


class OverBudget(PastLimit):
    """The run has used up its work or its memory. That is no fault of the particles that were running."""


def too_many_iterations(limit: int) -> Error:
    remedy = "" if limit == MAX_ITEMS else " at this --effort"
    return PastLimit(f"this has not ended after {limit:,} iterations, which is the limit{remedy}")


def too_much_work() -> Error:
    return OverBudget("the run has used up its budget of work here; if it does end, try a larger --effort")


def nested_too_deeply() -> Error:
    return PastLimit(f"calls are nested more than {MAX_DEPTH:,} deep, which is the limit")


class Evaluator(Generic[Place]):
    def __init__(self, context: Context, place: Place) -> None:
        self.context = context
        self.place = place  # the particles that are running now
        self.state = State()
        self.site: ir.Node  # the user's code that is running now
        self.loops: list[Exit[Place]] = []
        self.catches: list[Exit[Place]] = []
        self.away = 0  # pieces that wait at an exit
        self.splits = 0  # branches that have not rejoined
        self.steps = 0  # calls and loop iterations so far
        self.max_steps = float("inf")
        self.max_depth = MAX_DEPTH
        self._charged = 0.0

    @property
    def work(self) -> float:
        """So far."""
        return self.steps * WORK_PER_STEP

    # What differs between running and compiling.

    def draw(self, dist: Dist) -> Value:
        raise NotImplementedError

    def weigh(self, log_weight: Num) -> None:
        raise NotImplementedError

    def cases(self, selector: Varying) -> Iterable[tuple[Value, Place]]:
        """Each value that `selector` takes here, with the particles that take it."""
        raise NotImplementedError

    def rejoin(self, home: Place, pieces: Sequence[Piece[Place]], is_whole: bool) -> Piece[Place]:
        """One piece from several. If `is_whole`, none of `home` waits elsewhere."""
        raise NotImplementedError

    def fail(self, error: Error) -> None:
        """An error has stopped the particles that are running now."""
        raise error

    def out_of_steps(self) -> None:
        raise NotImplementedError

    def too_deep(self) -> Exception:
        return nested_too_deeply()

    def value_too_deep(self) -> Exception:
        return locate(Error("a value here is nested too deeply"), self.site)

    def sample(self, dist: Dist) -> Value:
        raise NotImplementedError

    def observe(self, dist: Dist, value: Value) -> None:
        raise NotImplementedError

    def settled(self, value: Value) -> Value:
        """The value with nothing delayed in it."""
        raise NotImplementedError

    def log_density(self, dist: Dist, value: Value) -> Num:
        return Dist.log_density(*self.settled(seq([dist, value])))

    # The driver.

    def execute(self, node: ir.Node, env: Env) -> Value:
        self.site = node
        return self.run(self.evaluate(node, {**env, CALLER: None}))

    def run(self, steps: Steps) -> Value:
        stack, value = [steps], None
        fault: Exception | None = None
        while True:
            try:
                inner = stack[-1].send(value) if fault is None else stack[-1].throw(fault)
            except StopIteration as stop:
                value, fault = stop.value, None
            except RecursionError:
                fault = self.value_too_deep()
            except Error as error:
                fault = locate(error, self.site).with_traceback(None)
            except Exception as signal:
                fault = signal
            else:
                value, fault = None, None
                stack.append(inner)
                if len(stack) > self.max_depth:
                    fault = self.too_deep()
                continue
            stack.pop()
            if not stack:
                if fault is not None:
                    raise fault
                return value

    # Expressions.

    def simple(self, node: Any, env: Env) -> Value:
        kind = type(node)
        if kind is ir.Local:
            return env[node.var]
        if kind is ir.Const:
            return node.value
        if kind is ir.Call:
            args = [self.simple(arg, env) for arg in node.args]
            self.site = env[CALLER] or node
            return self.primitive(node.function.target, args)
        return Closure(node, [env[var] for var in node.free]) if kind is ir.Fn else node.target

    def evaluate(self, node: Any, env: Env) -> Steps:
        simple, iterations = self.simple, 0
        while not node.simple:
            kind = type(node)
            if kind is ir.Let:
                for var, init in node.bindings:
                    value = simple(init, env) if init.simple else (yield self.evaluate(init, env))
                    if var is not None:
                        bind(env, var, value)
                node = node.body
                continue
            if kind is ir.Global:
                self.site = env[CALLER] or node
                return self.defined(node.target)
            values = []
            for part in node.operands:
                values.append(simple(part, env) if part.simple else (yield self.evaluate(part, env)))  # noqa: PERF401
            self.site = env[CALLER] or node
            if kind is ir.If:
                test = values[0] if type(values[0]) is bool else self.truth(values[0])
                if type(test) is not bool:
                    return (yield from self.branch(test, node, env))
                node = node.then if test else node.otherwise
            elif kind is ir.Call:
                function = values.pop(0)
                if type(function) is not Closure or function.code.span.source.is_library:
                    return (yield from self.call(function, values))
                iterations += 1
                if iterations > self.context.max_iterations:
                    raise too_many_iterations(self.context.max_iterations)
                node, env = self.enter(function, values)
            elif kind is ir.Recur:
                return Again(values)
            else:
                return (
                    yield from self.loop(node, env, values) if kind is ir.Loop else self.catch(node, env, values[0])
                )
        return simple(node, env)

    def defined(self, definition: ir.Definition) -> Value:
        return self.context.value(definition)

    def truth(self, value: Value) -> Num:
        return truth(value)

    # Calls.

    def call(self, function: Value, args: Sequence[Value]) -> Steps:
        if type(function) is Closure:
            return (yield self.evaluate(*self.enter(function, args)))
        if type(function) is Choice:
            return (yield from self.split(function.tag, lambda option: self.call(function.options[option], args)))
        if type(function) is not Primitive:
            return self.primitive(invoke, [function, *args])
        if function.simple:
            return self.primitive(function, args)
        return (yield self.primitive(function, args))

    def enter(self, closure: Closure, args: Sequence[Value]) -> tuple[ir.Node, Env]:
        code = closure.code
        self.count_step()
        for arity in code.arities:
            if arity.takes(len(args)):
                break
        else:
            raise Error(f"{code.name} takes {_arities(code)}, but got {len(args)}")
        env = dict(zip(code.free, closure.captured, strict=True))
        env[CALLER] = self.site if code.span.source.is_library else None
        if arity.is_variadic:
            rest = args[arity.fixed :]
            args = [*args[: arity.fixed], seq(rest) if rest else None]
        env.update(zip(arity.params, args, strict=True))
        if code.itself:
            env[code.itself] = closure.itself or closure
        return arity.body, env

    def count_step(self) -> None:
        self.steps += 1
        if not self.steps % _STEPS_BETWEEN_CHARGES:
            self.charge_the_run()
        if self.steps > self.max_steps:
            self.out_of_steps()

    def charge_the_run(self) -> None:
        before, self._charged = self._charged, self.work
        self.context.limits.charge(self._charged - before)

    def primitive(self, primitive: Primitive, args: Sequence[Value]) -> Value:
        try:
            result = primitive.run(self, *args) if primitive.is_effectful else primitive.run(*args)
        except Unknown as unknown:
            blocker = unknown.value
        except Delegated as delegated:
            return self.run(delegated.steps)
        except TypeError as fault:
            if not is_arity_fault(fault):
                raise
            raise Error(f"{primitive.name} cannot take {counted(len(args), 'argument')}") from None
        else:
            if type(result) is Seq and result.size >= _LONG_SEQUENCE and _is_fresh(result, args):
                self.context.limits.charge(result.size * _WORK_PER_ITEM)
            return result
        return self.decide(primitive, args, blocker)

    def decide(self, primitive: Primitive, args: Sequence[Value], blocker: Value) -> Value:
        """Part the particles by a value that the primitive had to know, and call it again in each part."""
        if not isinstance(blocker, Choice) and (known := self.settled(given := seq(args))) is not given:
            return self.primitive(primitive, list(known))
        selector, site = _selector(args, blocker), self.site
        is_top = any(arg is blocker for arg in args) and isinstance(blocker, Choice | Varying)

        def retry(outcome: Value) -> Steps:
            self.site = site
            if is_top:
                known = blocker.options[outcome] if isinstance(blocker, Choice) else outcome
                fixed = [known if arg is blocker else arg for arg in args]
            else:
                fixed = list(shapes.map_leaves(seq(args), lambda leaf: outcome if leaf is selector else leaf))
            return (yield from self.call(primitive, fixed))

        return self.run(self.split(selector, retry))

    # Particles that part and rejoin.

    def branch(self, test: Varying, node: ir.If, env: Env) -> Steps:
        return self.split(test, lambda outcome: self.evaluate(node.then if outcome else node.otherwise, env))

    def split(self, selector: Varying, arm: Callable[[Value], Steps]) -> Steps:
        cases = list(self.cases(selector))
        if len(cases) == 1:
            return (yield arm(cases[0][0]))
        home, state, away, site = self.place, self.state, self.away, self.site
        pieces: list[Piece[Place]] = []
        self.splits += 1
        for outcome, self.place in cases:
            self.state, self.site = state, site
            pieces += yield from self.attempt(arm(outcome))
        self.splits -= 1
        if going_on := [piece for piece in pieces if type(piece.value) is Again]:
            self.leave(self.loops[-1], [piece for piece in pieces if type(piece.value) is not Again])
        return self.join(home, going_on or pieces, self.away == away)

    def attempt(self, steps: Steps) -> Generator[Steps, Value, list[Piece[Place]]]:
        """The piece that `steps` ends in, if any particle gets there."""
        try:
            value = yield steps
        except NoLiveParticles:
            return []
        except OverBudget:
            raise
        except Error as error:
            self.fail(error)
            return []
        return [Piece(self.place, value, self.state)]

    def leave(self, destination: Exit[Place], pieces: Sequence[Piece[Place]]) -> None:
        destination.pieces += pieces
        self.away += len(pieces)

    def join(self, home: Place, pieces: Sequence[Piece[Place]], is_whole: bool) -> Value:
        if not pieces:
            raise NoLiveParticles
        self.place, value, self.state = self.rejoin(home, pieces, is_whole)
        return value

    def until_exit(self, exits: list[Exit[Place]], destination: Exit[Place], steps: Steps) -> Steps:
        home, away = self.place, self.away
        exits.append(destination)
        try:
            last = yield from self.attempt(steps)
        finally:
            exits.pop()
        self.away -= len(destination.pieces)
        return self.join(home, destination.pieces + last, self.away == away)

    def loop(self, node: ir.Loop, env: Env, values: Sequence[Value]) -> Steps:
        return self.until_exit(self.loops, Exit(), self.iterations(node, env, values))

    def iterations(self, node: ir.Loop, env: Env, values: Sequence[Value]) -> Steps:
        iterations = 0
        while type(outcome := (yield self.iteration(node, env, values))) is Again:
            values, iterations = outcome.values, iterations + 1
            self.limit_iterations(iterations, node, env)
        return outcome

    def limit_iterations(self, iterations: int, node: ir.Loop, env: Env) -> None:
        limit = (
            MAX_ITEMS if env[CALLER] else self.context.max_iterations
        )  # the library's loops end with their collections
        if iterations > limit:
            raise locate(too_many_iterations(limit), env[CALLER] or node)

    def iteration(self, node: ir.Loop, env: Env, values: Sequence[Value]) -> Steps:
        self.count_step()
        for var, value in zip(node.params, values, strict=True):
            bind(env, var, value)
        return self.evaluate(node.body, env)

    def catch(self, node: ir.Catch, env: Env, tag: Value) -> Steps:
        if any(isinstance(part, Undecided) for part in shapes.contents(tag)):
            raise Error("the tag of a catch must be the same in every run")
        return self.until_exit(self.catches, Exit(tag), self.evaluate(node.body, env))

    def throw(self, tag: Value, value: Value) -> None:
        for destination in reversed(self.catches):
            matches = equal(destination.tag, tag)
            if isinstance(matches, Varying):
                raise Unknown(tag)
            if matches:
                self.leave(destination, [Piece(self.place, value, self.state)])
                raise NoLiveParticles
        raise Error(f"there is no catch for the tag {describe(tag)}")


def bind(env: Env, var: ir.Var, value: Value) -> None:
    """A random value keeps the first name that the user gives it, for the compiled program to show."""
    env[var] = value
    if var.is_named and isinstance(value, Varying) and type(value.name) is not str:
        value.name = var.name


def _is_fresh(result: Seq, args: Sequence[Value]) -> bool:
    """Whether its items were copied from the arguments, which one step may do for millions."""
    sources = [arg for arg in args if type(arg) is Seq]
    is_shared = any(source.store is result.store for source in sources)
    return type(result.store) is list and not is_shared and 2 * sum(source.size for source in sources) >= result.size


def _selector(args: Sequence[Value], blocker: Value) -> Num:
    """A varying leaf of `args`: the one that decides `blocker`, if that is among them."""
    for wanted in shapes.leaves(blocker):
        if any(arg is blocker for arg in args) or any(leaf is wanted for leaf in shapes.leaves(seq(args))):
            return wanted
        break
    for leaf in shapes.leaves(seq(args)):
        return leaf
    raise Unknown(blocker)


def _arities(code: ir.Fn) -> str:
    counts = ["at least " * arity.is_variadic + str(arity.fixed) for arity in code.arities]
    first, last = code.arities[0], code.arities[-1]
    if not first.is_variadic and last.is_variadic and first.fixed + len(counts) > last.fixed:
        counts = [f"at least {counts[0]}"]
    return " or ".join(counts) + (" argument" if counts == ["1"] else " arguments")


def iteration_count(env: Env) -> int:
    """How long the library says that a loop with these locals is, or 0 if it does not know."""
    counts = [value for var, value in env.items() if var.role is ir.Role.ITERATION_COUNT and type(value) is int]
    return max(counts, default=0) if env.get(CALLER) else 0
