"""Draws that choose between a few whole models. Tempering can follow the one that fits soonest, and lose the rest."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from ppc.compiler.static.effects import standard_call
from ppc.grammar import ir
from ppc.grammar.errors import Error
from ppc.grammar.text import pr_str
from ppc.grammar.values import Value, identity, vector
from ppc.inference.alternatives import combined
from ppc.runtime.context import Context
from ppc.runtime.distributions.family import Dist, Family
from ppc.runtime.distributions.finite import as_finite
from ppc.runtime.library.catalogue import standard_library
from ppc.runtime.results.posterior import Posterior

Path = tuple[ir.Node, ...]

_MAX_OPTIONS, _MOST_SWITCHES, _PROBES = 8, 4, 4
_NEGLIGIBLE = 1e-9
_LOST_EVIDENCE = 0.02  # in its log, beyond what the errors allow


class Switch(NamedTuple):
    """`path` leads from the query's body to the draw, which every run makes once."""

    path: Path
    options: list[Value]

    def set_to(self, query: ir.Query, option: Value) -> ir.Query:
        """The query with the draw observed, so that the evidences of all the options add up to the query's."""
        value = ir.Const(self.path[-1].span, option)
        observed = standard_call(self.path[-1], "observe", [_distribution(self.path), value])
        return replace(query, body=_with_end(self.path, ir.Let(value.span, [(None, observed)], value)))


def _distribution(path: Path) -> ir.Node:
    return ir.children(path[-1])[-1]


def _with_end(path: Path, new: ir.Node) -> ir.Node:
    """The path's first node, with its last replaced. A function on the way is copied, so other calls keep theirs."""
    for parent, old in zip(path[-2::-1], path[:0:-1], strict=True):
        if not isinstance(parent, ir.Global):
            new = ir.with_children(parent, [new if each is old else each for each in ir.children(parent)])
    return new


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
            return replace(found, warnings=[warning, *found.warnings], symptoms=replace(found.symptoms, missed=missed))
    return found


def _switches(query: ir.Query, context: Context) -> Iterator[Switch]:
    waiting: list[Path] = [(query.body,)]
    entered: set[ir.Definition] = set()
    while waiting:
        node = (path := waiting.pop())[-1]
        if isinstance(node, ir.Call) and ir.callee(node) == "sample" and len(node.args) == 1:
            if 1 < len(options := _options(path, context)) <= _MAX_OPTIONS:
                yield Switch(path, options)
        elif isinstance(node, ir.Let | ir.If | ir.Call):
            called = node.function if isinstance(node, ir.Call) and not ir.callee(node) else None
            if (
                isinstance(called, ir.Global)
                and isinstance(called.target, ir.Definition)
                and called.target not in entered
            ):
                entered.add(called.target)
                if isinstance(code := called.target.node, ir.Fn) and len(code.arities) == 1 and not code.itself:
                    waiting.append((*path, called, code, code.arities[0].body))
            parts = ir.children(node) if isinstance(node, ir.Let) else node.operands
            waiting += [(*path, each) for each in reversed(parts)]


def _options(path: Path, context: Context) -> list[Value]:
    """Read from a few runs as far as the draw, which must agree."""
    family = getattr(standard_library().get(ir.callee(_distribution(path)) or ""), "run", None)
    if isinstance(family, Family) and not (family.outcomes or family.options):
        return []
    tag, found = ir.Const(path[-1].span, "the distribution of a switch"), []
    probe = ir.Catch(tag.span, tag, _with_end(path, standard_call(path[-1], "throw", [tag, _distribution(path)])))
    with suppress(Error):
        for seed in range(_PROBES):
            dist = context.evaluate_once(probe, seed)
            if not isinstance(dist, Dist) or not (finite := as_finite(dist)):
                return []
            values = finite.options or finite.outcomes  # observing one weighs all its listings, so it counts once
            found.append(list({identity(each): each for each in values}.values())[: _MAX_OPTIONS + 1])
    return found[0] if len(found) == _PROBES and len({pr_str(vector(each)) for each in found}) == 1 else []
