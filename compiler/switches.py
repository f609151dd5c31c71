"""Draws that choose between a few whole models. Tempering can follow the one that fits soonest, and lose the rest."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from ppc.grammar import ir
from ppc.grammar.errors import Error
from ppc.grammar.text import pr_str
from ppc.grammar.values import Value
from ppc.runtime.distributions.family import Dist
from ppc.runtime.distributions.finite import as_finite
from ppc.runtime.evaluator import Context
from ppc.runtime.inference.posterior import Posterior
from ppc.runtime.library.catalogue import standard_library

_MAX_OPTIONS, _MOST_SWITCHES = 4, 2
_LOST_EVIDENCE = 0.02  # in its log, beyond what the errors allow


class Switch(NamedTuple):
    """`path` leads from the query's body to the draw, which every run makes once."""

    path: tuple[ir.Node, ...]
    options: list[Value]

    def set_to(self, query: ir.Query, option: Value) -> ir.Query:
        """The query with the draw observed, so that the evidences of all the options add up to the query's."""
        draw = self.path[-1]
        assert isinstance(draw, ir.Call)
        value, observe = ir.Const(draw.span, option), ir.Global(draw.span, standard_library()["observe"])
        new: ir.Node = ir.Let(draw.span, [(None, ir.Call(draw.span, observe, [draw.args[0], value]))], value)
        for parent, old in zip(self.path[-2::-1], self.path[:0:-1], strict=True):
            new = ir.with_children(parent, [new if each is old else each for each in ir.children(parent)])
        return replace(query, body=new)


def checked(
    found: Posterior,
    solved: float,
    query: ir.Query,
    context: Context,
    evidence_of: Callable[[ir.Query], tuple[float, float]],
) -> Posterior:
    """With a warning if a switch's options, run one at a time, have more evidence than was `solved` and `found`."""
    for switch in islice(_switches(query, context), _MOST_SWITCHES * math.isfinite(found.log_evidence)):
        logs, errors = np.array([evidence_of(switch.set_to(query, option)) for option in switch.options]).T
        missed = float(np.logaddexp.reduce(logs - 3 * errors)) - found.log_evidence - solved
        if missed > _LOST_EVIDENCE + 4 * found.log_evidence_se:
            shares, span = np.exp(logs - np.logaddexp.reduce(logs)), switch.path[-1].span
            listed = ", ".join(f"{pr_str(a)} {b:.3g}" for a, b in zip(switch.options, shares, strict=True))
            warning = (
                f"the particles lost an option of {span.text} on line {span.line}, whose probabilities are about "
                f"{listed}; run each option as a query of its own"
            )
            return replace(found, warnings=[warning], symptoms=replace(found.symptoms, missed=missed))
    return found


def _switches(query: ir.Query, context: Context) -> Iterator[Switch]:
    waiting: list[tuple[ir.Node, ...]] = [(query.body,)]
    while waiting:
        node = (path := waiting.pop())[-1]
        if isinstance(node, ir.Call) and ir.callee(node) == "sample" and len(node.args) == 1:
            if 1 < len(options := _options(node.args[0], context)) <= _MAX_OPTIONS:
                yield Switch(path, options)
        elif isinstance(node, ir.Let | ir.If | ir.Call):
            parts = ir.children(node) if isinstance(node, ir.Let) else node.operands
            waiting += [(*path, each) for each in reversed(parts)]


def _options(node: ir.Node, context: Context) -> list[Value]:
    if node.simple and not ir.free_vars(node):
        with suppress(Error):
            dist = context.value(ir.Definition("", node.span, lambda: node))
            if isinstance(dist, Dist) and (finite := as_finite(dist)):
                return [finite.value(each) for each in finite.outcomes[: _MAX_OPTIONS + 1]]
    return []
