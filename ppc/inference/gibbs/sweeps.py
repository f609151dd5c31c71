"""Gibbs sweeps in native code, with a chain in each lane. They interpret `Sites`, so one module serves every graph."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from ppc.compiler.llvm import jit
from ppc.compiler.llvm.builder import REAL, WORD, Builder, Register
from ppc.compiler.llvm.mathematics import routine, small_exp
from ppc.compiler.llvm.services import services
from ppc.inference.circuits.loops import REALS, VECTORS, WORDS, Arguments, Functions, between
from ppc.inference.circuits.semirings import LOG_SUM
from ppc.inference.gibbs.sites import Site
from ppc.runtime import ops
from ppc.runtime.host import once
from ppc.runtime.ops import Num, where

LANES = 8
ARGUMENTS = Arguments(
    counts=WORDS, bounds=WORDS, members=WORDS, strides=WORDS, starts=WORDS, targets=WORDS, outcomes=WORDS,
    sites=WORDS, links=WORDS, defined=WORDS, touched=WORDS,
    base=REALS, priors=REALS, logs=REALS, biases=REALS, couplings=REALS,
    generator=WORDS, uniforms=VECTORS, terms=VECTORS, scores=VECTORS,
    states=(WORD, True), score=VECTORS, log_weights=VECTORS,
    seeks_best=WORDS, options=WORDS, powers=REALS, conditionals=VECTORS, tallies=REALS,
)  # fmt: skip


@once
def sweeps() -> Functions:
    code = Builder(LANES, routine)
    code.symbols["fill_uniform"] = services(jit.host()).symbols["fill_uniform"]
    return ARGUMENTS.compiled(code, partial(_Sweeps, code), ("evaluate", "anneal", "gather"))


class _Sweeps:
    def __init__(self, code: Builder, arrays: Any) -> None:
        self.code, self.arrays = code, arrays
        self.real = partial(code.variable, element=REAL, is_vector=True)

    def evaluate(self) -> None:
        """Work out the defined variables and the score from nothing."""
        self._define_all()
        total = self.real(0.0)
        with between(self.code, 0, self.arrays.counts[0]) as row:
            total.set(total.get() + self._entry(self.arrays.logs, row))
        self.arrays.score[0] = total.get()

    def anneal(self) -> None:
        """Sweep at each of `options[0]` powers of the score after the first, and weigh each rise in power."""
        arrays = self.arrays
        with self.code.counting(arrays.options[0]) as index:
            power = arrays.powers[index + 1]
            arrays.log_weights[0] += (power - arrays.powers[index]) * arrays.score[0]
            self._sweep(power, None)

    def gather(self) -> None:
        """Count `options[0]` draws, `options[1]` sweeps apart, and add up the conditionals of every sweep."""
        code, arrays = self.code, self.arrays
        weight = small_exp(code, arrays.log_weights[0])
        with code.counting(arrays.options[0]):
            with code.counting(arrays.options[1]):
                self._sweep(code.real(1.0), weight)
            self._define_all()
            with between(code, arrays.counts[2], arrays.counts[3]) as row:
                cells = self._index(row)
                for lane in range(LANES):
                    arrays.tallies[code.lane(cells, lane)] += code.lane(weight, lane)

    def _index(self, row: Register) -> Register:
        code, arrays = self.code, self.arrays
        index = code.variable(arrays.starts[row], WORD, True)
        with between(code, arrays.bounds[row], arrays.bounds[row + 1]) as at:
            # Multiplying halves of words takes one instruction.
            state, stride = (
                code.binary("and", code.register(each, WORD, True), 2**32 - 1)
                for each in (arrays.states[arrays.members[at]], arrays.strides[at])
            )
            index.set(index.get() + state * stride)
        return index.get()

    def _entry(self, table: Any, row: Register) -> Register:
        return self.code.load(self.code.offset(table.base, self._index(row)), table.element, True)

    def _define(self, row: Register) -> None:
        self.arrays.states[self.arrays.targets[row]] = self._entry(self.arrays.outcomes, row)

    def _define_all(self) -> None:
        with between(self.code, self.arrays.counts[1], self.arrays.counts[2]) as row:
            self._define(row)

    def _set(self, site: Site[Register], state: Num) -> None:
        self.arrays.states[site.variable] = state
        with between(self.code, site.defined, site.defined_end) as at:
            self._define(self.arrays.defined[at])

    @contextmanager
    def _sites(self) -> Iterator[tuple[Site[Register], Register]]:
        """Each site, with a uniform number."""
        code, arrays, fields = self.code, self.arrays, len(Site._fields)
        code.call("fill_uniform", [arrays.generator.base, arrays.uniforms.base, arrays.sites[0] * LANES], WORD)
        with between(code, 0, arrays.sites[0]) as index:
            yield Site(*[arrays.sites[1 + index * fields + field] for field in range(fields)]), arrays.uniforms[index]

    def _sweep(self, power: Register, weight: Num | None) -> None:
        """In a search for the best state, the prior is raised to the power too."""
        code, arrays = self.code, self.arrays
        arrays.poll()
        score, base_power = self.real(arrays.score[0]), where(arrays.seeks_best[0] > 0, power, 1.0)
        with self._sites() as (site, uniform):
            field = self.real(arrays.biases[site.variable])
            with between(code, site.links, site.links_end) as at:
                field.set(field.get() + where(arrays.states[arrays.links[at]] > 0, arrays.couplings[at], 0.0))
            looks_up = (site.touched < site.touched_end) | (site.defined < site.defined_end)
            is_plain = ops.eq(site.states, 2) & ops.invert(looks_up)
            for test, update in ((is_plain, self._flip), (ops.invert(is_plain), self._choose)):
                with code.when(test):
                    score.set(score.get() + update(site, field.get(), (base_power, power), uniform, weight))
        arrays.score[0] = score.get()

    def _flip(self, site: Site[Register], field: Num, powers: tuple[Num, Num], uniform: Num, weight: Num | None) -> Num:
        """Draw a variable of two states that has only links, and return the change in the score."""
        arrays = self.arrays
        log_odds = powers[0] * (arrays.base[site.base + 1] - arrays.base[site.base]) + powers[1] * field
        odds, prefers_one = small_exp(self.code, -abs(log_odds), degree=9), log_odds > 0
        one, total = where(prefers_one, 1.0, odds), 1 + odds
        is_one, was_one = uniform * total < one, arrays.states[site.variable] > 0
        arrays.states[site.variable] = self.code.convert("zext", is_one, WORD)
        if weight is not None:
            scale = weight / total
            arrays.conditionals[site.base] += scale * where(prefers_one, odds, 1.0)
            arrays.conditionals[site.base + 1] += scale * one
        return where(is_one, field, 0.0) - where(was_one, field, 0.0)

    def _choose(
        self, site: Site[Register], field: Num, powers: tuple[Num, Num], uniform: Num, weight: Num | None
    ) -> Num:
        """Draw any variable, by trying each of its states, and return the change in the score."""
        code, arrays = self.code, self.arrays
        states, previous, before = partial(code.counting, site.states), arrays.states[site.variable], self.real(0.0)
        with states() as state:
            self._set(site, state)
            score = self.real(where(state > 0, field, 0.0))
            with between(code, site.touched, site.priors) as at:
                score.set(score.get() + self._entry(arrays.logs, arrays.touched[at]))
            prior = self.real(arrays.base[site.base + state])
            with between(code, site.priors, site.touched_end) as at:
                prior.set(prior.get() + self._entry(arrays.priors, arrays.touched[at]))
            arrays.scores[state] = score.get()
            arrays.terms[state] = powers[0] * prior.get() + powers[1] * score.get()
            before.set(where(ops.eq(previous, state), score.get(), before.get()))
        total = LOG_SUM.add(code, arrays.terms, states, self.real(math.inf))[1]
        chosen, after, below = code.variable(0, WORD, True), self.real(0.0), self.real(0.0)
        level, scale = uniform * total, None if weight is None else weight / total
        with states() as state:
            is_reached = (below.get() <= level) & (arrays.terms[state] > 0)
            chosen.set(where(is_reached, state, chosen.get()))
            after.set(where(is_reached, arrays.scores[state], after.get()))
            below.set(below.get() + arrays.terms[state])
            if scale is not None:
                arrays.conditionals[site.base + state] += scale * arrays.terms[state]
        self._set(site, chosen.get())
        return after.get() - before.get()
