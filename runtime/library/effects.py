"""Draws, weights, a run's state, and calls that the machine must make."""

import math
from typing import Any

from ppc.grammar.errors import Error
from ppc.grammar.values import Keyword, Value
from ppc.runtime import ops
from ppc.runtime.coercion import decided, has_option, listed, real, reject
from ppc.runtime.distributions import distribution
from ppc.runtime.evaluator import Evaluator, Steps
from ppc.runtime.library.declare import primitive, primitives
from ppc.runtime.library.sequences import Generated
from ppc.runtime.ops import Varying
from ppc.runtime.values import ABSENT, PREDICTIONS, STORE, BadArgument, Cell, Choice, Closure, Memo, Window, chosen

Machine = Evaluator[Any]


@primitive("sample", effectful=True)
def sample(machine: Machine, first: Value, *more: Value) -> Value:
    if len(more) > 1:
        raise Error(f"sample takes a distribution, after an optional address, but got {1 + len(more)} arguments")
    return machine.sample(distribution(more[0] if more else first))


@primitive("sample*", effectful=True)
def hidden_sample(machine: Machine, dist: Value) -> Value:
    return machine.sample(distribution(dist))


@primitive("observe", effectful=True)
def observe(machine: Machine, *args: Value) -> None:
    if not 2 <= len(args) <= 3:
        raise Error(f"observe takes a distribution and a value, after an optional address, but got {len(args)}")
    dist = distribution(args[-2])
    if args[-1] is None:
        message = "cannot observe nil; to skip a missing value, write (when y (observe dist y))"
        raise BadArgument("observe", len(args) - 1, message)
    machine.observe(dist, args[-1])


@primitive("observe*", effectful=True)
def log_density(machine: Machine, dist: Value, value: Value) -> Value:
    return machine.log_density(distribution(dist), value)


@primitive("factor", effectful=True)
def factor(machine: Machine, log_weight: Value) -> None:
    machine.weigh(machine.settled(real(log_weight)))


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
    "ppc/lookup": lambda table, key: _memo(table).get(key, ABSENT),
    "ppc/enter": lambda table, key, value: _memo(table).assoc(key, value),
    "ppc/absent?": lambda value: has_option(value, lambda option: option is ABSENT),
    "ppc/present": _present,
    "ppc/recurring-through": lambda f, itself: Closure(f.code, f.captured, itself) if isinstance(f, Closure) else f,
})  # fmt: skip

CONSTANTS = {"ppc/store": STORE, "ppc/predictions": PREDICTIONS}
