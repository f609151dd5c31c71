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
from ppc.runtime.inference.alternatives import combined
from ppc.runtime.inference.posterior import Posterior
from ppc.runtime.library.catalogue import standard_library

_MAX_OPTIONS, _MOST_SWITCHES = 4, 2
_NEGLIGIBLE = 1e-9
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
    run: Callable[[ir.Query, bool], Posterior | None],
) -> Posterior:
    """If a switch's options, run one at a time, have more evidence than was `solved` and `found`, they give the answer.

    `run` gives a query's posterior, in full or just for its evidence, or None if it cannot be vouched for.
    """
    for switch in islice(_switches(query, context), _MOST_SWITCHES * math.isfinite(found.log_evidence)):
        queries = [switch.set_to(query, option) for option in switch.options]
        trials = [run(each, False) for each in queries]
        logs, errors = np.array([(x.log_evidence, x.log_evidence_se) if x else (-math.inf, 0.0) for x in trials]).T
        missed = float(np.logaddexp.reduce(logs - 3 * errors)) - found.log_evidence - solved
        if missed > _LOST_EVIDENCE + 4 * found.log_evidence_se:
            shares, span = np.exp(logs - np.logaddexp.reduce(logs)), switch.path[-1].span
            likely = [each for each, share in zip(queries, shares, strict=True) if share > _NEGLIGIBLE]
            parts = [run(each, True) for each in likely] if all(trials) else [None]
            if all(parts):
                whole = combined([each for each in parts if each])
                return replace(whole, log_evidence=whole.log_evidence - solved)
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
