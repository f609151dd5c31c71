"""Draws, weights, a run's state, and calls that the machine must make."""

import math
from typing import Any

from ppc.grammar.errors import Error
from ppc.grammar.values import Keyword, Map, Seq, Value
from ppc.runtime import ops
from ppc.runtime.batch import Batch
from ppc.runtime.coercion import decided, has_option, listed, real, reject
from ppc.runtime.delayed.joining import without_graph
from ppc.runtime.distributions import distribution
from ppc.runtime.evaluator import Delegated, Evaluator, PastLimit, Steps
from ppc.runtime.library.declare import primitive, primitives
from ppc.runtime.library.protocols import OBSERVE, SAMPLE, is_defined_by_program, is_of_numbers, method_of
from ppc.runtime.library.sequences import Generated
from ppc.runtime.ops import Kind, Unknown, Varying
from ppc.runtime.values import (
    ABSENT,
    PREDICTIONS,
    STORE,
    BadArgument,
    Cell,
    Choice,
    Closure,
    Memo,
    State,
    Window,
    chosen,
)

Machine = Evaluator[Any]

OBSERVED_NIL = "cannot observe nil; to skip a missing value, write (when y (observe dist y))"
_NOT_LAZY = "; lazy-seq is eager here, so it must end: for an endless sequence, use iterate, repeatedly or range"
_WEIGHER = Cell()  # in an inner query, the function that takes its weights
_CHOOSER = Cell()  # and the one that makes its draws, while its runs are being listed


def _calling(machine: Machine, function: Value, *args: Value) -> Steps:
    site = machine.site
    value = yield machine.call(function, args)
    machine.site = site
    return value


def _observing(machine: Machine, method: Value, dist: Value, value: Value) -> Steps:
    log_weight = yield _calling(machine, method, dist, value)
    return machine.primitive(factor, [log_weight])


def _standard(machine: Machine, name: str) -> Value:
    from ppc.runtime.library.catalogue import standard_library  # which lists this module

    return machine.context.value(standard_library()[name])


def _has_items(dist: Value, value: Value) -> bool:
    """Whether the value is a sequence of observations. If that differs between particles, they part."""
    is_sequence = has_option(value, lambda option: isinstance(option, Seq | Window))
    if is_sequence is False or not is_of_numbers(dist):
        return False
    return isinstance(decided(value), Seq | Window)


def _drawn(machine: Machine, dist: Value) -> Value:
    """The draws inside a `sample*` method are the run's own, so every method of inference can work on them."""
    if is_defined_by_program(dist):
        raise Delegated(_calling(machine, method_of(dist, SAMPLE), dist))
    if chooser := machine.state.get(_CHOOSER):
        raise Delegated(_calling(machine, chooser, distribution(dist)))
    return machine.sample(distribution(dist))


@primitive("sample", effectful=True)
def sample(machine: Machine, first: Value, *more: Value) -> Value:
    if len(more) > 1:
        raise Error(f"sample takes a distribution, after an optional address, but got {1 + len(more)} arguments")
    return _drawn(machine, more[0] if more else first)


@primitive("sample*", effectful=True)
def hidden_sample(machine: Machine, dist: Value) -> Value:
    return _drawn(machine, dist)


@primitive("observe", effectful=True)
def observe(machine: Machine, *args: Value) -> None:
    if not 2 <= len(args) <= 3:
        raise Error(f"observe takes a distribution and a value, after an optional address, but got {len(args)}")
    dist, value = args[-2:]
    if _has_items(dist, value):
        raise Delegated(_calling(machine, _standard(machine, "ppc/observe-items"), dist, value))
    if is_defined_by_program(dist):
        raise Delegated(_observing(machine, method_of(dist, OBSERVE), dist, value))
    dist = distribution(dist)
    if value is None:
        raise BadArgument("observe", len(args) - 1, OBSERVED_NIL)
    if weigher := machine.state.get(_WEIGHER):
        is_mass = dist.kind in (Kind.BOOL, Kind.INT) or dist.family.options is not None
        raise Delegated(_calling(machine, weigher, machine.log_density(dist, value), is_mass))
    machine.observe(dist, value)


@primitive("observe*", effectful=True)
def log_density(machine: Machine, dist: Value, value: Value) -> Value:
    if _has_items(dist, value):
        raise Delegated(_calling(machine, _standard(machine, "ppc/density-of-items"), dist, value))
    if is_defined_by_program(dist):
        raise Delegated(_calling(machine, method_of(dist, OBSERVE), dist, value))
    return machine.log_density(distribution(dist), value)


@primitive("factor", effectful=True)
def factor(machine: Machine, log_weight: Value) -> None:
    if weigher := machine.state.get(_WEIGHER):
        raise Delegated(_calling(machine, weigher, real(log_weight), False))
    machine.weigh(machine.settled(real(log_weight)))


@primitive("ppc/only-interpreted", effectful=True)
def only_interpreted(machine: Machine) -> None:
    """Makes compilers leave the user's call as it is."""
    if not isinstance(machine, Batch):
        raise Unknown(None)


@primitive("ppc/isolate", effectful=True)
def isolate(machine: Machine, weigher: Value, chooser: Value = None) -> State:
    """Begin an inner query, which remembers nothing of the run. The result is for `ppc/restore`."""
    outer, machine.state = without_graph(machine.state), State([(_WEIGHER, weigher), (_CHOOSER, chooser)])
    return outer


@primitive("ppc/in-inner-query?", effectful=True)
def is_in_inner_query(machine: Machine) -> bool:
    return machine.state.get(_WEIGHER) is not None


@primitive("ppc/restore", effectful=True)
def restore(machine: Machine, outer: State) -> None:
    machine.state = outer


@primitive("throw", effectful=True)
def throw(machine: Machine, tag: Value, value: Value) -> None:
    machine.throw(tag, value)


@primitive("apply", effectful=True)
def apply(machine: Machine, function: Value, first: Value, *more: Value) -> Steps:
    *leading, last = first, *more
    if isinstance(last, Choice):
        cases = machine.split(last.tag, lambda option: apply.run(machine, function, *leading, last.options[option]))
        return (yield cases)
    if isinstance(last, Window) and isinstance(last.size, Varying):
        return (
            yield machine.split(
                last.size, lambda size: apply.run(machine, function, *leading, last.view(0, size, False))
            )
        )
    return (yield machine.call(function, [*leading, *listed(last)]))


@primitive("ppc/eagerly", effectful=True)
def eagerly(machine: Machine, body: Value) -> Steps:
    """The body of a `lazy-seq`, run at once."""
    try:
        return (yield machine.call(body, []))
    except PastLimit as error:
        if error.message.endswith(_NOT_LAZY):
            raise
        raise PastLimit(error.message + _NOT_LAZY, error.span) from None


class Remembered(Generated):
    """A source of items that the program computes, each once."""


@primitive("ppc/endless", effectful=True)
def endless(machine: Machine, function: Value) -> Window:
    """The sequence whose item at each index is `function` of that index."""
    return Window(Remembered(lambda index: machine.run(machine.call(function, [index]))), 0, math.inf, False)


@primitive("ppc/new-cell", effectful=True)
def new_cell(machine: Machine) -> Cell:
    return Cell(machine.site)


@primitive("ppc/read", effectful=True)
def read(machine: Machine, cell: Cell) -> Value:
    return machine.state.get(cell)


@primitive("ppc/write", effectful=True)
def write(machine: Machine, cell: Cell, value: Value) -> None:
    machine.state = machine.state.assoc(cell, value)


def _memo(table: Value) -> Memo:
    return table if isinstance(decided(table), Memo) else Memo()


def _present(value: Value) -> Value:
    """A value that is known not to be `ABSENT` here."""
    if not isinstance(value, Choice) or not any(option is ABSENT for option in value.options):
        return value
    options = [option for option in value.options if option is not ABSENT]
    gap = next(position for position, option in enumerate(value.options) if option is ABSENT)
    tag = ops.clamp(value.tag - ops.where(value.tag > gap, 1, 0), 0, len(options) - 1)
    return options[0] if len(options) == 1 else chosen(tag, options)


def _param(name: Value, value: Value) -> Value:
    return value if isinstance(name, Keyword) else reject(name, "a keyword that names the parameter")


TABLE = primitives({
    "param": _param,
    "ppc/entries": lambda table: Map(entry for entry in _memo(table).entries() if decided(entry[1]) is not ABSENT),
    "ppc/lookup": lambda table, key: _memo(table).get(key, ABSENT),
    "ppc/enter": lambda table, key, value: _memo(table).assoc(key, value),
    "ppc/absent?": lambda value: has_option(value, lambda option: option is ABSENT),
    "ppc/present": _present,
    "ppc/of-numbers?": is_of_numbers,
    "ppc/can-draw?": lambda dist: not is_defined_by_program(decided(dist)) or bool(dist.entry(SAMPLE)),
    "ppc/recurring-through": lambda f, itself: Closure(f.code, f.captured, itself) if isinstance(f, Closure) else f,
})  # fmt: skip

CONSTANTS = {
    "ppc/store": STORE,
    "ppc/predictions": PREDICTIONS,
    "ppc/weight": Cell(),
    "ppc/choices": Cell(),
    "ppc/observed-nil": OBSERVED_NIL,
}
