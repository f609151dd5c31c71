"""Solves a chain of `mvn` draws, each a matrix times the last, as a call of the Kalman smoother."""

from typing import NamedTuple

from ppc.compiler.graph.model import Graph, Observe, Sample, Statement, aligned, plates_in, terms_in, tests_in
from ppc.compiler.graph.simplify import ITEM, branch, call, each, item, record, replaced, size_of
from ppc.compiler.graph.terms import NIL, ONE, ZERO, Symbol, Term, family_of, number_in
from ppc.compiler.passes.affine import PRODUCTS, added, expanded
from ppc.compiler.passes.chains import first_state, is_chain, lengthened, previous_state
from ppc.compiler.passes.kalman import MAX_STATES, RULE, smoother
from ppc.compiler.passes.setting import Setting, exhaustively


class _Affine(NamedTuple):
    """`matrix` times the state, plus the offsets. No matrix stands for the identity."""

    matrix: Term | None
    offsets: tuple[Term, ...] = ()


def vector_kalman(graph: Graph, setting: Setting) -> Graph:
    return exhaustively(graph, lambda graph, chain: _solved(graph, chain, setting)) if setting.is_printed else graph


def _solved(graph: Graph, chain: Statement, setting: Setting) -> Graph | None:
    if not isinstance(chain, Sample) or chain.dist.op != "mvn" or not family_of(chain.dist) or not is_chain(chain):
        return None
    graph, chain = lengthened(graph, chain)
    previous, first = previous_state(chain), first_state(graph, chain)
    if previous is None or chain.variable not in graph.weighed:
        return None
    drawn = [first, chain] if first and first.dist.op == "mvn" and family_of(first.dist) else [chain]
    prior = drawn[0].dist if len(drawn) > 1 else previous.then
    state = _State(size_of(prior.operands[0] if len(drawn) > 1 else prior))
    users = [user for user in graph.weighing_users([x.variable for x in drawn]) if user is not chain]
    move = state.noisy(replaced(chain.dist, {previous: state.symbol}))
    if move is None or (setting.data.size(state.size) or 0) > MAX_STATES:
        return None
    readings: dict[str, list[Term]] = {}
    for user in users:
        observe = aligned(user, chain)
        if not isinstance(observe, Observe) or plates_in(observe.context[1:]) or observe.times != ONE:
            return None
        later, earlier = (state.reading(observe, term) for term in (chain.draw, previous))
        is_later = later is not None and chain.variable not in later.free
        if (reading := later if is_later else earlier) is None:
            return None
        readings.setdefault("readings" if is_later else "earlier_readings", []).append(reading)
    step = record(transition=move[0], noise=move[1], **{name: call("vector", *each) for name, each in readings.items()})
    unknown = graph.descendants(sample.variable for sample in drawn)
    if any(not term.free.isdisjoint([state.symbol, *unknown]) for term in (step, prior, *terms_in(chain.context))):
        return None
    smoothing, path = smoother(chain, prior, step)
    values = {chain.variable: lambda index: item(call("drop", ONE, path), index)}
    values.update({sample.variable: lambda *_: item(path, ZERO) for sample in drawn[:-1]})
    return graph.rewritten(RULE, [*drawn, *users], [smoothing]).with_values(values)


class _State:
    """Finds how terms depend on a vector of this size. Each method gives None if that is not linearly."""

    def __init__(self, size: Term) -> None:
        self.symbol, self.size = Symbol("state"), size

    def is_plain(self, term: Term) -> bool:
        return self.symbol not in term.free

    def reading(self, observe: Observe, seen: Term) -> Term | None:
        found = self.noisy(replaced(observe.dist, {seen: self.symbol}))
        if found is None:
            return None
        reading = record(row=found[0], noise=found[1], value=observe.value)
        for test in reversed(tests_in(observe.context)):
            reading = branch(test, reading, NIL)
        return reading

    def noisy(self, dist: Term) -> tuple[Term, Term] | None:
        """What multiplies the state, and the distribution of the rest."""
        if dist.op not in ("normal", "mvn") or not family_of(dist) or self.is_plain(dist):
            return None
        mean, spread = dist.operands
        if dist.op == "normal":
            row = self._row(mean)
            return row and (row[0], call("normal", row[1], spread))
        if (form := self._vector(mean)) is None:
            return None
        offset = call("zero-vector", size_of(spread))
        offset = call("add", offset, *form.offsets) if form.offsets else offset  # an offset may be one number for all
        return form.matrix or call("identity-matrix", self.size), call("mvn", offset, spread)

    def _row(self, number: Term) -> tuple[Term, Term] | None:
        """A number, as a row times the state, and an offset."""
        rows, offsets = list[Term](), list[Term]()
        for monomial in expanded(number, self.is_plain):
            place = self._place(monomial.factors[0]) if len(monomial.factors) == 1 else None
            if not monomial.factors and not monomial.over:
                offsets.append(monomial.weight)
            elif place and not monomial.over:
                rows.append(call("one-hot", self.size, place, *([] if monomial.weight == ONE else [monomial.weight])))
            elif monomial.over and monomial.is_whole and place == monomial.over.iteration:
                rows.append(each(*monomial.over, monomial.weight))
            else:
                return None
        return (rows[0] if len(rows) == 1 else call("add", *rows), added(offsets)) if rows else None

    def _place(self, entry: Term) -> Term | None:
        if entry.operands[:1] != (self.symbol,) or not all(map(self.is_plain, entry.operands[1:])):
            return None
        return entry.operands[1] if entry.op in (ITEM, "nth") else {"first": ZERO, "second": ONE}.get(entry.op or "")

    def _vector(self, term: Term) -> _Affine | None:
        if term == self.symbol:
            return _Affine(None)
        if term.op == "vector":
            rows = [row for row in map(self._row, term.operands) if row]
            matrix, offset = (call("vector", *(row[at] for row in rows)) for at in range(2))
            has_offset = any(row[1] != ZERO for row in rows)
            return _Affine(matrix, (offset,) if has_offset else ()) if len(rows) == len(term.operands) else None
        plain = [operand for operand in term.operands if self.is_plain(operand)]
        others = [operand for operand in term.operands if operand not in plain]
        inner = self._vector(others[0]) if len(others) == 1 else None
        if inner is None:
            return None
        if term.op == "add":
            return _Affine(inner.matrix, (*inner.offsets, *plain))
        if len(plain) != 1 or inner.offsets:
            return None
        if term.op in PRODUCTS and term.operands[0] is plain[0]:
            return _Affine(call("mmul", plain[0], inner.matrix) if inner.matrix else plain[0])
        if term.op in ("mul", "emul", "scale") and number_in(plain[0]) is not None:
            return _Affine(call("mul", plain[0], inner.matrix or call("identity-matrix", self.size)))
        return None
