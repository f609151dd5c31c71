"""A population of traces for tempered SMC. One run of the interpreter judges a proposal for every walker."""

import gc
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ppc.grammar import ir
from ppc.inference.diagnostics import PART_OF_A_GAP
from ppc.inference.lmh.choices import Addresses, Traces
from ppc.inference.lmh.locally_optimal import Guide, GuideSearch, LocallyOptimal, Loop
from ppc.inference.lmh.proposals import Move, Proposer
from ppc.inference.lmh.replay import Forced, Replay, Script
from ppc.inference.tempering.walkers import USUAL_SIZE, Outcomes
from ppc.runtime.delayed.machine import Delays, never
from ppc.runtime.engine import Interpreter
from ppc.runtime.evaluator import WORK_PER_COLUMN, WORK_PER_ENTRY, WORK_PER_STEP, Context
from ppc.runtime.population import Array, Indices

_PILOT_SIZE, _SURVEYORS, _USUAL_RUNS = 256, 768, 60
_MAX_RUNS_A_SWEEP, _MOST_WORK_A_SWEEP, _LONG_SWEEPS = 16, 1e9, 3
_MAX_SURVEYED_CELLS = 2**18
_PATIENT_STEPS, _PATIENT_RUNS = 200_000, 2
_WORK_PER_PROPOSAL, _WORK_PER_WALKER, _WORK_PER_CELL, _WORK_PER_PART = 2.5e6, 550, 60, 6e5
_TELLING_SWEEPS = 2_000  # summed over the walkers


class _Plan(NamedTuple):
    delays: Delays
    guides: dict[Loop, Guide]
    work: float  # of a plain run, for each walker of a large population
    surveyors: int


@dataclass
class TraceTarget:
    """Of the variables that `delays` allows, those that never have to be drawn stay integrated out.

    If it `is_forgiving`, a fault rejects even a draw from the prior.
    """

    body: ir.Node
    context: Context
    delays: Delays
    is_forgiving: bool = False
    _drawn: set[ir.Node | None] = field(default_factory=set)
    dimensions = None
    usual_size = USUAL_SIZE

    def walkers(self, size: int, generator: np.random.Generator, threads: int) -> "TraceWalkers":
        while True:
            try:
                with np.errstate(all="ignore"):
                    return TraceWalkers(self, self._plan, size, generator)
            except Forced as forced:
                self._undelay(forced.site)
                del self._plan

    @property
    def work_per_walker(self) -> float:
        return _USUAL_RUNS * self._plan.work

    @cached_property
    def _plan(self) -> _Plan:
        while True:
            delays = never if self.delays is never or None in self._drawn else self._without(frozenset(self._drawn))
            pilot = GuideSearch(self.context, delays, np.random.default_rng(0), Addresses(), self.forward(_PILOT_SIZE))
            try:
                with np.errstate(all="ignore"):
                    guides = pilot.found_guides(self.body)
            except Forced as forced:
                self._undelay(forced.site)
                continue
            work = _fixed_work(pilot) / (4 * USUAL_SIZE) + _growing_work(pilot) / _PILOT_SIZE
            surveyors = _SURVEYORS // 3 if guides else _SURVEYORS  # trials make each one expensive
            surveyors = min(surveyors, 1 + _MAX_SURVEYED_CELLS // (1 + len(pilot.addresses.rows)))
            return _Plan(delays if pilot.has_delayed else never, guides, work, surveyors)

    def _without(self, drawn: frozenset[ir.Node | None]) -> Delays:
        return lambda site: site not in drawn and self.delays(site)

    def _undelay(self, site: ir.Node | None) -> None:
        """None stands for every site."""
        self._drawn.add(site if site and site not in self._drawn and self.delays(site) else None)

    def forward(self, size: int) -> Script:
        return Script(Traces.empty(0, size), np.zeros(size, bool), is_forgiving=self.is_forgiving)


def _fixed_work(machine: Replay) -> float:
    plain = machine.steps * WORK_PER_STEP + machine.operations * WORK_PER_COLUMN
    return plain + machine.meter.fixed + _WORK_PER_PROPOSAL


def _growing_work(machine: Replay) -> float:
    tables = machine.size * _WORK_PER_WALKER + machine.is_used.size * _WORK_PER_CELL
    return machine.entries * WORK_PER_ENTRY + machine.meter.growing + tables


def _work_of(machine: Replay) -> float:
    return _fixed_work(machine) + _growing_work(machine)


class TraceWalkers:
    """Until tuning stops, surveyors follow the `size` walkers in every table. They count for nothing."""

    engine = Interpreter.name

    def __init__(self, target: TraceTarget, plan: _Plan, size: int, generator: np.random.Generator) -> None:
        self.target, self.plan, self.size, self.generator = target, plan, size, generator
        self.addresses = Addresses()
        self.proposer = Proposer(size, self.addresses, {guide.site for guide in plan.guides.values()}, generator)
        first = self._machine(target.forward(size + plan.surveyors))
        first.perform(target.body)
        self.work, self.rejected = _work_of(first), int(first.is_faulty[:size].sum())
        self.traces, self.logs = first.traces, first.log_weights
        self.log_likelihoods = self.logs[:size]
        self.power, self.runs = 0.0, 2  # of the interpreter, in a sweep
        self.long_sweeps = 0  # that are still due
        self.longest, self.cuts = float(first.steps), 0
        self.forced: Forced | None = None
        self.sweeps, self.changes = np.zeros(0), np.zeros(0)  # of each row, since tuning stopped

    def select(self, ancestors: Indices) -> None:
        if len(np.unique(ancestors)) < self.size / 8:  # the few that met a constraint must first spread out
            self.long_sweeps = _LONG_SWEEPS
        surveyors = np.arange(self.size, len(self.logs))
        self.size = self.proposer.size = self.proposer.structures.size = len(ancestors)
        self._copy(np.append(ancestors, surveyors))

    def move(self, power: float) -> None:
        began, rise, self.power = self.work - 1, power - self.power, power
        with np.errstate(all="ignore"):
            self._copy(np.append(np.arange(self.size), self.proposer.regrouped(self.traces, self.logs, rise)))
            for run in range(self.runs):
                if run % 3 == 0:
                    self.proposer.learn(self.traces, self.logs)
                    self.work += _WORK_PER_PART * sum(
                        len(each.fit.parts) for each in self.proposer.structures.fits.values()
                    )
                self._step(power, True)
        affordable = _MOST_WORK_A_SWEEP * max(1, self.size / USUAL_SIZE) * self.runs / (self.work - began)
        self.runs = max(2, min(_MAX_RUNS_A_SWEEP if self.long_sweeps else self._runs_needed(), int(affordable)))
        self.long_sweeps = max(self.long_sweeps - 1, 0)

    def draws(self, sweeps: int) -> Iterator[Outcomes]:
        self._copy(np.arange(self.size))
        for _ in range(sweeps):
            before = self.traces.noise.copy()
            with np.errstate(all="ignore"):
                for _ in range(self.runs):
                    self._step(1.0, False)
                self._note_changes(before)
                machine = self._machine(Script(self.traces.of(np.arange(self.size)), np.zeros(self.size, bool)))
                try:
                    outcome = machine.perform(self.target.body, reports=True)
                except Forced as forced:
                    self.forced = forced
                    continue
                finally:
                    self.work += _work_of(machine)
            yield Outcomes(machine.place, outcome, 1)

    def log_evidence(self) -> tuple[float, float]:
        return math.nan, math.nan

    def log_missed_mass(self) -> float:
        return -math.inf

    def is_near_a_fault(self) -> bool:
        """Each walker is moved by a part of the gap between two others, which widens the population a little."""
        traces = self.traces.of(np.arange(self.size))
        first, second = (self.generator.permutation(traces.noise, axis=1) for _ in range(2))
        traces.change(slice(None), traces.noise + PART_OF_A_GAP * np.nan_to_num(first - second))
        machine = self._machine(Script(traces, np.zeros(self.size, bool), self._max_steps, is_forgiving=True))
        with np.errstate(all="ignore"), suppress(Forced):
            machine.perform(self.target.body)
        return bool(machine.is_faulty.any())

    def doubts(self) -> Sequence[str]:
        rows = self.addresses.rows
        stuck = ((self.sweeps > _TELLING_SWEEPS) & (self.changes == 0)).nonzero()[0].tolist()
        doubts = [
            f"no move of the sample on line {line} was accepted; loosen what pins it down, or solve for its value"
            for line in sorted({rows[row].site.span.line for row in stuck if not rows[row].is_discrete})
        ]
        if self.forced:
            where = f"the sample on line {self.forced.site.span.line}" if self.forced.site else "a sample"
            doubts.append(f"{where} could not stay integrated out, so some moves were lost; use --opt static")
        return doubts

    def _copy(self, walkers: Indices) -> None:
        self.traces, self.logs = self.traces.of(walkers), self.logs[walkers]
        self.log_likelihoods = self.logs[: self.size]

    @property
    def _max_steps(self) -> float:
        """A first long run may be a rare branch. Once runs have proved endless, the wait for them is short."""
        return 20 * self.longest + _PATIENT_STEPS if self.cuts < _PATIENT_RUNS else 4 * self.longest + 1_000

    def _step(self, power: float, is_tuning: bool) -> None:
        proposal = self.proposer.propose(self.traces)
        machine = self._machine(Script(proposal.traces, proposal.keeps_values, self._max_steps, is_forgiving=True))
        is_hopeful = proposal.log_ratios > -math.inf
        if not is_hopeful.any():
            return
        machine.narrow(is_hopeful)
        try:
            machine.perform(self.target.body)
        except Forced as forced:
            self.forced = forced
            return
        finally:
            self.work += _work_of(machine)
        self.cuts += machine.was_cut
        self.rejected += int(machine.is_faulty[: self.size].sum())
        self.longest = machine.own_steps.max(initial=self.longest, where=machine.log_weights > -math.inf)
        log_ratios = self.proposer.log_ratios(self.traces, proposal, machine.traces) + machine.log_ratios
        chances = np.nan_to_num(np.exp(np.minimum(log_ratios + power * (machine.log_weights - self.logs), 0)))
        self._take(machine, self.generator.random(len(chances)) < chances)
        if is_tuning:
            self.proposer.tune(proposal, chances)

    def _take(self, machine: Replay, is_taken: Array) -> None:
        if len(self.traces.noise) < len(machine.traces.noise):
            self.traces = self.traces.with_rows(len(machine.traces.noise))
        for table, proposed in zip(self.traces.tables, machine.traces.tables, strict=True):
            np.copyto(table, proposed, where=is_taken)
        self.logs = np.where(is_taken, machine.log_weights, self.logs)
        self.log_likelihoods = self.logs[: self.size]

    def _runs_needed(self) -> int:
        """Enough for most walkers to take an independence proposal, or to move each of their choices."""
        proposer = self.proposer
        choices = max(float(proposer.row_weights @ self.traces.is_present[: len(proposer.row_weights)].mean(axis=1)), 1)
        progress = float(proposer.shares[Move.INDEPENDENCE] * proposer.rates[Move.INDEPENDENCE]) + 0.25 / choices
        return min(math.ceil(1 / progress), _MAX_RUNS_A_SWEEP)

    def _note_changes(self, before: Array) -> None:
        is_present, more = before == before, (0, len(before) - len(self.sweeps))
        is_changed = is_present & (before != self.traces.noise[: len(before)])
        self.sweeps = np.pad(self.sweeps, more) + is_present.sum(axis=1)
        self.changes = np.pad(self.changes, more) + is_changed.sum(axis=1)

    def _machine(self, script: Script) -> LocallyOptimal:
        gc.collect(1)  # the last machine is in a cycle with its tables
        machine = LocallyOptimal(self.target.context, self.plan.delays, self.generator, self.addresses, script)
        machine.guides = self.plan.guides
        return machine
