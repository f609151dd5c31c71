"""A population of traces for tempered SMC. One run of the interpreter judges a proposal for every walker."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from ppc.grammar import ir
from ppc.runtime.delayed.machine import Delays, never
from ppc.runtime.evaluator import Context
from ppc.runtime.inference.engine import Interpreter
from ppc.runtime.inference.tempering import Draws
from ppc.runtime.population import Indices
from ppc.runtime.traces.foresight import Foreseeing, Guide, Loop, Scouting
from ppc.runtime.traces.proposals import Move, Proposer
from ppc.runtime.traces.replay import Forced, Replay, Script
from ppc.runtime.traces.table import Addresses, Traces

_SCOUTS, _USUAL_SIZE, _USUAL_RUNS = 256, 1_024, 60
_MAX_RUNS_A_SWEEP = 16
_PATIENT_STEPS, _PATIENT_RUNS = 200_000, 2
_WORK_PER_STEP, _WORK_PER_COLUMN, _WORK_PER_ENTRY = 10_000, 5_000, 3
_WORK_PER_PROPOSAL, _WORK_PER_CELL = 2e6, 40
_TELLING_TRIES = 2_000

Machine = TypeVar("Machine", bound=Replay)


class _Plan(NamedTuple):
    delays: Delays
    guides: dict[Loop, Guide]


@dataclass
class TraceTarget:
    """Of the variables that `delays` allows, those that never have to be drawn stay integrated out."""

    body: ir.Node
    context: Context
    delays: Delays
    _drawn: set[ir.Node | None] = field(default_factory=set)

    def walkers(self, size: int, generator: np.random.Generator, threads: int) -> "TraceWalkers":
        while True:
            try:
                with np.errstate(all="ignore"):
                    return TraceWalkers(self, self._plan, size, generator)
            except Forced as forced:
                self._undelay(forced.site)

    @cached_property
    def work_per_walker(self) -> float:
        return _USUAL_RUNS * self.walkers(_SCOUTS, np.random.default_rng(0), 1).work / _USUAL_SIZE

    @cached_property
    def _plan(self) -> _Plan:
        drawn = frozenset(self._drawn)
        is_plain = self.delays is never or None in drawn
        delays = never if is_plain else lambda site: site not in drawn and self.delays(site)
        scout = Scouting(self.context, delays, np.random.default_rng(0), Addresses(), _forward(_SCOUTS))
        guides = scout.scouted(self.body)
        return _Plan(delays if scout.has_delayed else never, guides)

    def _undelay(self, site: ir.Node | None) -> None:
        self._drawn.add(site if site and site not in self._drawn and self.delays(site) else None)
        vars(self).pop("_plan", None)


def _forward(size: int) -> Script:
    return Script(Traces.empty(0, size), np.zeros(size, bool))


class TraceWalkers:
    engine = Interpreter.name

    def __init__(self, target: TraceTarget, plan: _Plan, size: int, generator: np.random.Generator) -> None:
        self.target, self.plan, self.size, self.generator = target, plan, size, generator
        self.addresses = Addresses()
        self.proposer = Proposer(self.addresses, {guide.site for guide in plan.guides.values()}, generator)
        self.work, self.rejected = 0.0, 0
        first = self._machine(_forward(size))
        first.perform(target.body)
        self._count(first)
        self.traces, self.log_likelihoods = first.traces, first.log_weights
        self.longest, self.cuts = float(first.steps), 0
        self.forced: list[Forced] = []
        self.runs = 2
        self.tries, self.changes = np.zeros(0), np.zeros(0)  # of each row, since tuning stopped

    def select(self, ancestors: Indices) -> None:
        self.traces, self.log_likelihoods = self.traces.of(ancestors), self.log_likelihoods[ancestors]

    def move(self, power: float) -> None:
        with np.errstate(all="ignore"):
            self.proposer.learn(self.traces)
            for _ in range(self.runs):
                self._step(power, True)
        self.runs = self._runs_needed()

    def draws(self, sweeps: int) -> Iterator[Draws]:
        for _ in range(sweeps):
            with np.errstate(all="ignore"):
                before = self.traces.noise.copy()
                for _ in range(self.runs):
                    self._step(1.0, False)
                self._note_changes(before)
                machine = self._machine(
                    Script(self.traces.with_rows(len(self.traces.noise)), np.zeros(self.size, bool))
                )
                outcome = machine.perform(self.target.body, reports=True)
            self._count(machine)
            yield Draws(machine.place, outcome, 1)

    def doubts(self) -> Sequence[str]:
        rows = self.addresses.rows
        stuck = ((self.tries > _TELLING_TRIES) & (self.changes == 0)).nonzero()[0].tolist()
        lines = sorted({rows[row].site.span.line for row in stuck if not rows[row].is_discrete})
        doubts = [
            f"no move of the sample on line {line} was accepted; loosen what pins it down, or solve for its value"
            for line in lines
        ]
        if self.forced:
            site = self.forced[0].site
            where = f"the sample on line {site.span.line}" if site else "a sample"
            doubts.append(f"{where} could not stay integrated out, so some moves were lost; use --opt static")
        return doubts

    def _step(self, power: float, is_tuning: bool) -> None:
        proposal = self.proposer.propose(self.traces)
        # A first long run may be a rare branch. Once runs have proved endless, the wait for them is short.
        max_steps = 20 * self.longest + _PATIENT_STEPS if self.cuts < _PATIENT_RUNS else 4 * self.longest + 1_000
        machine = self._machine(Script(proposal.traces, proposal.keeps_values, max_steps, is_forgiving=True))
        is_hopeful = proposal.log_ratios > -math.inf
        if not is_hopeful.any():
            return
        machine.narrow(is_hopeful)
        try:
            machine.perform(self.target.body)
        except Forced as forced:
            self.forced = [forced]
            return
        finally:
            self._count(machine)
        self.cuts += machine.was_cut
        self.rejected += int(machine.is_faulty.sum())
        new = machine.traces
        log_ratios = self.proposer.log_ratios(self.traces, proposal, new) + machine.log_ratios
        log_ratios += power * (machine.log_weights - self.log_likelihoods)
        chances = np.nan_to_num(np.exp(np.minimum(log_ratios, 0)))
        is_taken = self.generator.random(self.size) < chances
        if len(self.traces.noise) < len(new.noise):
            self.traces = self.traces.with_rows(len(new.noise))
        for table, proposed in zip(self.traces.tables, new.tables, strict=True):
            np.copyto(table[: len(proposed)], proposed, where=is_taken)
        self.log_likelihoods = np.where(is_taken, machine.log_weights, self.log_likelihoods)
        self.longest = machine.own_steps.max(initial=self.longest, where=machine.log_weights > -math.inf)
        if is_tuning:
            self.proposer.tune(proposal, chances)

    def _runs_needed(self) -> int:
        """Enough for most walkers to jump, or to move each of their choices."""
        proposer = self.proposer
        choices = max(float(proposer.row_weights @ self.traces.is_present[: len(proposer.row_weights)].mean(axis=1)), 1)
        progress = proposer.shares[Move.JUMP] * proposer.rates[Move.JUMP] + 0.25 / choices
        return min(max(math.ceil(1 / progress), 2), _MAX_RUNS_A_SWEEP)

    def _note_changes(self, before: "np.ndarray") -> None:
        is_present, more = before == before, (0, len(before) - len(self.tries))
        is_changed = is_present & (before != self.traces.noise[: len(before)])
        self.tries = np.pad(self.tries, more) + is_present.sum(axis=1)
        self.changes = np.pad(self.changes, more) + is_changed.sum(axis=1)

    def _machine(self, script: Script) -> Foreseeing:
        machine = Foreseeing(self.target.context, self.plan.delays, self.generator, self.addresses, script)
        machine.guides = self.plan.guides
        return machine

    def _count(self, machine: Replay) -> None:
        self.work += machine.steps * _WORK_PER_STEP + machine.operations * _WORK_PER_COLUMN
        self.work += machine.entries * _WORK_PER_ENTRY + _WORK_PER_PROPOSAL + machine.is_used.size * _WORK_PER_CELL
