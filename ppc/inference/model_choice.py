"""Draws that choose between a few whole models. A sampler can follow the one that fits soonest, and lose the rest."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import islice
from typing import NamedTuple

import numpy as np

from ppc.compiler.static.effects import standard_call
from ppc.grammar import ir
from ppc.grammar.errors import Error
from ppc.grammar.text import pr_str
from ppc.grammar.values import Value, identity, vector
from ppc.inference.alternatives import combined
from ppc.inference.runner import Runner
from ppc.runtime.batch import Stopped
from ppc.runtime.context import Context
from ppc.runtime.delayed.machine import never
from ppc.runtime.distributions.family import Dist, Family
from ppc.runtime.distributions.finite import as_finite
from ppc.runtime.engine import Interpreter
from ppc.runtime.library.catalogue import standard_library
from ppc.runtime.results.posterior import Posterior
from ppc.runtime.survey import Survey, families_drawn

Path = tuple[ir.Node, ...]

_MAX_OPTIONS, _MOST_SWITCHES, _PROBES = 8, 4, 4
_PILOT, _TELLING_ESS, _WORK_OF_A_PILOT = 1_024, 5, 5e7
_NEGLIGIBLE = 1e-9
_LOST_EVIDENCE = 0.02  # in its log, beyond what the errors allow


class Switch(NamedTuple):
    """`path` leads from the query's body to a draw, a weight or a rare branch that every run meets once.

    Each of the `options` is code to stand in its place, with a label. Their evidences add up to the query's.
    """

    path: Path
    options: Mapping[str, ir.Node]

    def queries(self, query: ir.Query) -> list[ir.Query]:
        return [replace(query, body=_with_end(self.path, code)) for code in self.options.values()]


def _observed(path: Path, option: Value) -> ir.Node:
    value = ir.Const(path[-1].span, option)
    return ir.Let(value.span, [(None, standard_call(path[-1], "observe", [_distribution(path), value]))], value)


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
    query: ir.Query,
    context: Context,
    run: Callable[[ir.Query, bool], Posterior | None],
) -> Posterior:
    """If a switch's options, run one at a time, have more evidence than was `found`, they give the answer.

    `run` gives a query's posterior, in full or just for its evidence, or None if it finds none.
    """
    for switch in islice(_switches(query, context), _MOST_SWITCHES * math.isfinite(found.log_evidence)):
        queries = switch.queries(query)
        trials = [run(each, False) for each in queries]
        logs, errors = np.array([_evidence(trial) for trial in trials]).T
        missed = float(np.logaddexp.reduce(logs - 3 * errors)) - found.log_evidence
        if missed > _LOST_EVIDENCE + 4 * found.log_evidence_se:
            shares, span = np.exp(logs - np.logaddexp.reduce(logs)), switch.path[-1].span
            likely = [each for each, share in zip(queries, shares, strict=True) if share > _NEGLIGIBLE]
            parts = [run(each, True) for each in likely] if all(map(_is_sound, trials)) else [None]
            if all(map(_is_sound, parts)):
                return combined([each for each in parts if each])
            place = "the branch" if isinstance(switch.path[-1], ir.If) else span.text
            listed = ", ".join(f"{a} {b:.3g}" for a, b in zip(switch.options, shares, strict=True))
            warning = (
                f"the particles lost an option of {place} on line {span.line}, whose probabilities are about "
                f"{listed}; run each option as a query of its own"
            )
            return replace(found, warnings=[warning, *found.warnings], symptoms=replace(found.symptoms, missed=missed))
    return found


def _is_sound(found: Posterior | None) -> bool:
    return found is not None and found.reliable


def _evidence(trial: Posterior | None) -> tuple[float, float]:
    """Its log and the error in that. Even a poor run's is seldom far too high, by Markov's inequality."""
    if trial is None:
        return -math.inf, 0.0
    least = 0.0 if trial.reliable else max(trial.ess or 1, 1) ** -0.5
    return trial.log_evidence, max(trial.log_evidence_se, least)


def has_a_hard_option(query: ir.Query, context: Context) -> bool:
    """Whether draws from the prior all but fail for some option, which they may then have lost."""
    for switch in islice(_switches(query, context), _MOST_SWITCHES):
        for each in switch.queries(query):
            engine = Interpreter(each.body, context, never).within(_WORK_OF_A_PILOT)
            with suppress(Error, Stopped):
                if (Runner.of(engine).run(_PILOT, None).ess or 0) < _TELLING_ESS:
                    return True
    return False


def _switches(query: ir.Query, context: Context) -> Iterator[Switch]:
    waiting: list[Path] = [(query.body,)]
    entered: set[ir.Definition] = set()
    may_be_finite = any(family.outcomes or family.options for family in families_drawn(query.body))
    rare_arms = cache(lambda: Survey(query.body, context, never).rare_arms)
    while waiting:
        node = (path := waiting.pop())[-1]
        if isinstance(node, ir.Call) and ir.callee(node) == "sample" and len(node.args) == 1:
            if may_be_finite and 1 < len(options := _options(path, context)) <= _MAX_OPTIONS:
                yield Switch(path, {pr_str(each): _observed(path, each) for each in options})
        elif 1 < len(parts := _parts_of_a_mixture(node)) <= _MAX_OPTIONS:
            weights = [standard_call(node, "factor", [part]) for part in parts]
            yield Switch(path, {f"part {at + 1}": weight for at, weight in enumerate(weights)})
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
            inner = ir.children(node) if isinstance(node, ir.Let) else node.operands
            waiting += [(*path, each) for each in reversed(inner)]
            if isinstance(node, ir.If) and any(map(_weighs, (node.then, node.otherwise))) and node in rare_arms():
                yield Switch(path, _arms(node))


def _arms(node: ir.If) -> dict[str, ir.Node]:
    """The branch with either arm alone left open."""
    closed = standard_call(node, "factor", [ir.Const(node.span, -math.inf)])
    return {"true": replace(node, otherwise=closed), "false": replace(node, then=closed)}


def _weighs(node: ir.Node) -> bool:
    return any(ir.callee(part) in ("observe", "factor") for part in ir.walk_program(node))


def _parts_of_a_mixture(node: ir.Node) -> Sequence[ir.Node]:
    """Their logs, if it is `(factor (log-sum-exp ...))` of formulas."""
    total = node.args[0] if isinstance(node, ir.Call) and ir.callee(node) == "factor" and node.args else None
    if not isinstance(total, ir.Call) or ir.callee(total) != "log-sum-exp":
        return ()
    return () if _weighs(total) else total.args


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
