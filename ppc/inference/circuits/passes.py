"""The native passes over a circuit, written once for any semiring, and for one row or a vector of rows.

They interpret a `Layout`, so one compiled module serves every circuit. Only messages are stored: a pass
that needs a sum node's shares works them out again, which is no slower than fetching them.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from ppc.compiler.llvm.builder import REAL, WORD, Builder, Register
from ppc.compiler.llvm.mathematics import routine
from ppc.inference.circuits.layout import Record
from ppc.inference.circuits.loops import REALS, VECTORS, WORDS, Arguments, Functions, between
from ppc.inference.circuits.semirings import Semiring, larger
from ppc.runtime.host import once
from ppc.runtime.ops import Num, where

_UNDERFLOW = 1e-280
ARGUMENTS = Arguments(
    steps=WORDS, scopes=WORDS, radices=WORDS, starts=WORDS, strides=WORDS, jumps=WORDS,
    likelihoods=VECTORS, values=VECTORS, adjoints=VECTORS, log_evidence=VECTORS,
    terms=VECTORS, offsets=WORDS, digits=WORDS,
    option=WORDS, reals=REALS, assignments=WORDS,
)  # fmt: skip


@once
def passes(semiring: Semiring, lanes: int) -> Functions:
    code = Builder(lanes, routine)
    names = ("forward", "backward") if lanes > 1 else ("forward", "backward", "shares", "draw")
    return ARGUMENTS.compiled(code, partial(_Passes, code, semiring), names)


class _Passes:
    def __init__(self, code: Builder, semiring: Semiring, arrays: Any) -> None:
        self.code, self.semiring, self.arrays = code, semiring, arrays
        self.real = partial(code.variable, element=REAL, is_vector=code.lanes > 1)
        self.least = self.real(1.0)

    def forward(self) -> None:
        """Fill in the messages and the log evidence. It returns 0 if it stopped, or if anything underflowed."""
        code, arrays, semiring = self.code, self.arrays, self.semiring
        log_evidence = self.real(0.0)
        with self._steps(is_reversed=False) as step:
            top = self.real(semiring.zero)
            with self._entries(step, step.factors) as entry:
                arrays.values[step.message + entry] = value = self._sum(step)[0]
                top.set(larger(value, top.get()))
            with code.when(code.any(self.least.get() < _UNDERFLOW), rarely=True):
                code.finish(code.word(0))
            scale, log_top = semiring.rescaling(code, top.get())
            log_evidence.set(log_evidence.get() + log_top)
            with code.counting(step.entries) as entry:
                arrays.values[step.message + entry] = semiring.times(arrays.values[step.message + entry], scale)
        arrays.log_evidence[0] = log_evidence.get()

    def backward(self) -> None:
        """Hand each message's marginals on to its step's inputs: to the tables too if `option` is set."""
        code, arrays = self.code, self.arrays
        with self._steps(is_reversed=True) as step:
            first = where(arrays.option[0] > 0, 0, step.tables)
            with self._entries(step, step.inputs) as entry:
                marginal = arrays.adjoints[step.message + entry]
                with code.when(code.any(marginal > 0)):
                    total = self._sum(step)[1]
                    scale = where(total > 0, marginal / total, 0.0)
                    with between(code, first, step.inputs) as each:
                        offset, stride = arrays.offsets[each], arrays.strides[self._row(step, each) + step.width]
                        with code.counting(step.states) as state:
                            arrays.adjoints[offset + state * stride] += scale * arrays.terms[state]

    def shares(self) -> None:
        """Write the shares of every sum node to `reals`, last step first."""
        code, arrays = self.code, self.arrays
        written = code.variable(0, WORD, False)
        with self._steps(is_reversed=True) as step, self._entries(step, step.factors):
            total = self._sum(step)[1]
            even = 1 / code.convert("sitofp", step.states, REAL)
            with code.counting(step.states) as state:
                arrays.reals[written.get() + state] = where(total > 0, arrays.terms[state] / total, even)
            written.set(written.get() + step.states)

    def draw(self) -> None:
        """Turn `option` rows of uniform `reals` into rows of `assignments`, with a column for each step."""
        code, arrays = self.code, self.arrays
        with code.counting(arrays.option[0]) as draw, self._steps(is_reversed=True) as step:
            arrays.poll()
            row = draw * arrays.steps[0]
            with between(code, 0, step.factors) as each:
                arrays.offsets[each] = arrays.starts[step.first_input + each]
                with between(code, 0, step.width) as place:
                    state = arrays.assignments[row + arrays.scopes[step.scope + place]]
                    arrays.offsets[each] += state * arrays.strides[self._row(step, each) + place]
            level = self._sum(step)[1] * arrays.reals[row + step.variable]
            below, chosen = self.real(0.0), code.variable(0, WORD, False)
            with code.counting(step.states) as state:
                chosen.set(where((below.get() <= level) & (arrays.terms[state] > 0), state, chosen.get()))
                below.set(below.get() + arrays.terms[state])
            arrays.assignments[row + step.variable] = chosen.get()

    @contextmanager
    def _steps(self, *, is_reversed: bool) -> Iterator[Record[Register]]:
        steps, fields = self.arrays.steps, len(Record._fields)
        with self.code.counting(steps[0]) as index:
            start = 1 + fields * (steps[0] - 1 - index if is_reversed else index)
            yield Record(*[steps[start + field] for field in range(fields)])

    def _row(self, step: Record[Register], each: Register) -> Num:
        return step.strides + each * (step.width + 1)

    @contextmanager
    def _entries(self, step: Record[Register], inputs: Register) -> Iterator[Register]:
        """A loop over the entries of a step's message, with `offsets` at the matching entries of its first inputs."""
        code, arrays = self.code, self.arrays
        with between(code, 0, inputs) as each:
            arrays.offsets[each] = arrays.starts[step.first_input + each]
        with code.counting(step.entries) as entry:
            arrays.poll()
            yield entry
            # An odometer. It ends at all zeros again, ready for the next step.
            place = code.variable(step.width, WORD, False)
            again = code.label()
            place.set(place.get() - 1)
            with code.when(place.get() >= 0):
                digit = arrays.digits[place.get()] + 1
                carries = digit >= arrays.radices[step.scope + place.get()]
                arrays.digits[place.get()] = where(carries, 0, digit)
                code.repeat_while(carries, again)
                with between(code, 0, inputs) as each:
                    arrays.offsets[each] += arrays.jumps[self._row(step, each) + place.get()]

    def _sum(self, step: Record[Register]) -> tuple[Num, Num]:
        """One sum node, and the product node for each state beneath it."""
        code, arrays = self.code, self.arrays
        states = partial(code.counting, step.states)
        with states() as state:
            product = self.real(arrays.likelihoods[step.likelihoods + state])
            with between(code, 0, step.factors) as each:
                at = arrays.offsets[each] + state * arrays.strides[self._row(step, each) + step.width]
                product.set(self.semiring.times(product.get(), arrays.values[at]))
            arrays.terms[state] = product.get()
        return self.semiring.add(code, arrays.terms, states, self.least)
