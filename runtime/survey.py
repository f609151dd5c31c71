"""A small run from the prior, which finds the draws with rare outcomes, and the branches that no particle takes."""

import math
from collections import Counter, defaultdict
from contextlib import suppress
from functools import reduce
from operator import or_
from typing import Any

import numpy as np

from ppc.grammar import ir
from ppc.grammar.errors import Error
from ppc.grammar.values import Value
from ppc.runtime.batch import Stopped
from ppc.runtime.delayed.machine import Delays
from ppc.runtime.distributions import Dist, Family
from ppc.runtime.distributions.discrete import uniform_discrete
from ppc.runtime.distributions.finite import as_finite
from ppc.runtime.engine import finish
from ppc.runtime.evaluator import Context, Env, Steps
from ppc.runtime.islands import Layout
from ppc.runtime.ops import Kind, Num, Varying
from ppc.runtime.population import Column
from ppc.runtime.rejection import Rejecting

FEW_OUTCOMES = 32
_SIZE = 512
_LOG_RARE = math.log(0.02)
_PATIENCE, _MOST_WORK = 2e7, 1e9  # in nominal nanoseconds


def is_a_count(dist: Dist) -> bool:
    return dist.kind is Kind.INT and dist.family is not uniform_discrete and dist.family.tails is not None


def families_drawn(body: ir.Node) -> list[Family]:
    """Those that the user's code names, other than just to observe from."""
    nodes = list(ir.walk_program(body))
    observed = set(map(ir.observed_family, nodes))
    targets = (node.target for node in nodes if isinstance(node, ir.Global) and node not in observed)
    return [family for target in targets if isinstance(family := getattr(target, "run", None), Family)]


def may_have_rare_outcomes(body: ir.Node) -> bool:
    """Whether it has a branch of the user's, or draws coins, counts or choices."""
    if any(isinstance(node, ir.If) and _is_the_users(node) for node in ir.walk_program(body)):
        return True
    return any(family.kind in (Kind.BOOL, Kind.INT) or family.options for family in families_drawn(body))


class Survey(Rejecting):
    """It goes on while it keeps reaching new branches of the user's, or while one is sure to come."""

    def __init__(self, body: ir.Node, context: Context, delays: Delays) -> None:
        super().__init__(context, Layout(_SIZE), np.random.default_rng(0), delays)
        self.visits: Counter[ir.Node] = Counter()  # of each site that draws
        self.rare_sites: set[ir.Node] = set()  # of counts, and of choices with a small chance
        self.has_a_rare_choice = False  # whose small chance is a constant
        self.has_ended = False
        self._arms: dict[ir.If, set[bool]] = defaultdict(set)
        branches = [node for node in ir.walk_program(body) if isinstance(node, ir.If)]
        self._unreached = {node.test for node in branches if _is_the_users(node)}
        self._awaited = _outermost_tests(body)
        self._work_at_the_last_branch = 0.0
        self.goes_on, self.max_steps = self._is_worth_going_on, 0
        with suppress(Stopped, Error):
            finish(self, body)
            self.has_ended = True

    @property
    def rare_arms(self) -> list[ir.If]:
        """The branches on random tests that all particles left by the same arm."""
        return [node for node, arms in self._arms.items() if len(arms) == 1]

    def _is_worth_going_on(self) -> bool:
        is_hopeful = bool(self._awaited) or self.work < self._work_at_the_last_branch + _PATIENCE
        return is_hopeful and self.work < _MOST_WORK

    def simple(self, node: Any, env: Env) -> Value:
        self._reach(node)
        return super().simple(node, env)

    def evaluate(self, node: Any, env: Env) -> Steps:
        self._reach(node)
        return super().evaluate(node, env)

    def _reach(self, node: ir.Node) -> None:
        if node in self._unreached:
            self._unreached.remove(node)
            self._awaited.discard(node)
            self._work_at_the_last_branch = self.work

    def branch(self, test: Varying, node: ir.If, env: Env) -> Steps:
        if isinstance(test, Column) and test.kind is Kind.BOOL and _is_the_users(node):
            holds = test.over(self.place)
            self._arms[node] |= {bool(holds.any()), bool(holds.all())}
        return super().branch(test, node, env)

    def draw(self, dist: Dist) -> Value:
        self.visits[self.site] += 1
        if (finite := as_finite(dist)) and len(finite.outcomes) <= FEW_OUTCOMES:
            logs = [finite.dist.log_density(each) for each in finite.outcomes]
            is_rare = reduce(or_, [(each < _LOG_RARE) & (each > -math.inf) for each in logs])
            self.has_a_rare_choice |= is_rare is True
            if self._holds_anywhere(is_rare):
                self.rare_sites.add(self.site)
        elif is_a_count(dist):
            self.rare_sites.add(self.site)
        return super().draw(dist)

    def _holds_anywhere(self, test: Num) -> bool:
        return bool(test.over(self.place).any() if isinstance(test, Column) else test)


def _is_the_users(node: ir.If) -> bool:
    return not node.span.source.is_library


def _outermost_tests(body: ir.Node) -> set[ir.Node]:
    """Those of the user's branches that lie in no other's arm."""
    tests: set[ir.Node] = set()
    waiting, entered = [body], set[ir.Definition]()
    while waiting:
        node = waiting.pop()
        if isinstance(node, ir.If):
            tests.update([node.test] if _is_the_users(node) else [])
            waiting.append(node.test)
        elif isinstance(node, ir.Global) and isinstance(node.target, ir.Definition):
            if node.target not in entered and isinstance(node.target.node, ir.Fn) and not ir.is_standard(node.target):
                entered.add(node.target)
                waiting.append(node.target.node)
        else:
            waiting += ir.children(node)
    return tests
