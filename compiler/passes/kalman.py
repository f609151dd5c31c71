"""Solves a scan of Gaussian variables given the rest, as a call of the Kalman smoother."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ppc.compiler.graph.loops import carried_in
from ppc.compiler.graph.model import (
    Graph,
    Observe,
    Opaque,
    Sample,
    Statement,
    aligned,
    over_items,
    plates_in,
    terms_in,
    tests_in,
    within,
)
from ppc.compiler.graph.simplify import SIZED, branch, call, item, record, replaced
from ppc.compiler.graph.terms import (
    NIL,
    ONE,
    ZERO,
    Call,
    Constant,
    Draw,
    Effect,
    If,
    Lambda,
    Term,
    Variable,
    family_of,
    standard,
)
from ppc.compiler.passes.affine import added, expanded
from ppc.compiler.passes.chains import lengthened
from ppc.compiler.passes.setting import Setting, exhaustively

RULE = "Kalman smoother"
MAX_STATES = 8


class _Form(NamedTuple):
    """`offset`, plus multiples of the state before this step, and of the state after it."""

    offset: Term
    before: Sequence[Term]
    after: Sequence[Term]


class _Nonlinear(Exception):
    def __init__(self, variables: frozenset[Variable]) -> None:
        self.variables = variables


def kalman(graph: Graph, setting: Setting) -> Graph:
    return exhaustively(graph, _step) if setting.is_printed else graph  # a run has its own filter, on native code


def smoother(chain: Sample, priors: Term, step: Term) -> tuple[Opaque, Term]:
    """The call that takes the chain's place, and the states that it gives."""
    plate, states = chain.plates[0], Variable("states")
    items, functions = over_items(plate, [Lambda([], within((plate,), step))])
    function, arguments = standard("sample-kalman-smoother"), [priors, functions[0], items]
    path = Call(standard(SIZED), [Draw(states, []), call("inc", plate.size)])
    return Opaque(chain.site, (), states, function, arguments, Effect.DRAWS | Effect.WEIGHS), path


def _step(graph: Graph, first: Statement) -> Graph | None:
    if not isinstance(first, Sample) or not _is_normal(first) or not len(first.context) == len(first.plates) == 1:
        return None
    if first.variable not in graph.weighed or not graph.is_recurrent(first):
        return None
    return _solved(*lengthened(graph, first))


def _is_normal(statement: Statement) -> bool:
    return isinstance(statement, Sample | Observe) and statement.dist.op == "normal" and bool(family_of(statement.dist))


def _solved(graph: Graph, first: Sample) -> Graph | None:
    """A variable from before the loop that is not linear is left out of the state, and stays to be drawn."""
    normals = [sample for variable, sample in graph.samples.items() if variable in graph.weighed and _is_normal(sample)]
    candidates = [sample for sample in normals if sample.context in ((), first.context)]
    while first in candidates:
        try:
            return _Smoother(graph, first, candidates).solved()
        except _Nonlinear as fault:
            scalars = [sample for sample in candidates if sample.variable in fault.variables and not sample.context]
            dropped = scalars[:1] or [sample for sample in candidates if sample.variable in fault.variables] or [first]
            candidates = [sample for sample in candidates if sample not in dropped]
    return None


class _Smoother:
    def __init__(self, graph: Graph, first: Sample, candidates: Sequence[Sample]) -> None:
        self.graph, self.first, self.plate = graph, first, first.plates[0]
        self.samples, self.users = self._linked(candidates)
        self.variables = frozenset(sample.variable for sample in self.samples)
        if not self.variables.isdisjoint(self.plate.size.free):
            raise _Nonlinear(self.variables & self.plate.size.variables)
        self.moving = [sample for sample in self.samples if sample.context]
        self.fixed = [sample for sample in self.samples if not sample.context]
        self.readings = [self._reading(user) for user in self.users]
        self.starts: dict[Variable, Term] = {}  # what stands for each variable before the first step
        self.previous: dict[Term, Term] = {}
        self._find_starts()
        self.slots = [*self.moving, *(sample for sample in self.fixed if sample.draw not in self.starts.values())]

    def _linked(self, candidates: Sequence[Sample]) -> tuple[list[Sample], list[Statement]]:
        """The candidates that are tied to the first one, and the weights that use them."""
        found = {self.first.variable}
        while True:
            users = self.graph.weighing_users(found)
            if nonlinear := [
                user for user in users if not _is_normal(user) or (user.defined and user not in candidates)
            ]:
                raise _Nonlinear(frozenset(found) & nonlinear[0].free)
            reached = [*users, *(sample for sample in candidates if sample.variable in found)]
            samples = [x for x in candidates if x in reached or any(x.variable in each.free for each in reached)]
            if len(samples) == len(found):
                return samples, [user for user in users if not user.defined]
            found = {sample.variable for sample in samples}

    def _reading(self, user: Statement) -> Observe:
        observe = aligned(user, self.first)
        if not isinstance(observe, Observe) or plates_in(observe.context[1:]) or observe.times != ONE:
            raise _Nonlinear(self.variables & user.free)
        self._require_plain(*terms_in(observe.context))
        return observe

    def _require_plain(self, *terms: Term) -> None:
        for term in terms:
            if not self._is_plain(term):
                raise _Nonlinear(self.variables & term.variables)

    def _is_plain(self, term: Term) -> bool:
        return term.free.isdisjoint(self.variables)

    def _find_starts(self) -> None:
        """Where the loop carries a draw as it is, its first value is that variable's prior."""
        terms = [term for statement in (*self.moving, *self.readings) for term in statement.operands]
        draws = {sample.draw: sample.variable for sample in self.moving}
        carried: Mapping[If, Term] = carried_in(terms, self.first.indices, list(draws.values()))
        for term, following in carried.items():
            others = [replaced(each, {term: ZERO}) for each in (*terms, *(sample.dist for sample in self.fixed))]
            is_own = any(term.then == x.draw and not any(x.variable in y.free for y in others) for x in self.fixed)
            variable = draws.get(following) if isinstance(following, Draw) else None
            if variable and variable not in self.starts and (is_own or self._is_plain(term.then)):
                self.starts[variable], self.previous[term] = term.then, term.otherwise

    def _form(self, term: Term) -> _Form:
        index, offsets = self.plate.iteration, list[Term]()
        before, after = ([list[Term]() for _ in self.slots] for _ in range(2))
        places = {}
        for at, sample in enumerate(self.slots):
            places[sample.draw] = after[at] if sample.context else before[at]
            if sample.context:
                places[Draw(sample.variable, [call("dec", index)])] = before[at]
        for monomial in expanded(replaced(term, self.previous), self._is_plain):
            factor = monomial.factors[0] if len(monomial.factors) == 1 else None
            if monomial.over or (monomial.factors and not (isinstance(factor, Draw) and factor in places)):
                raise _Nonlinear(self.variables & frozenset().union(*(each.variables for each in monomial.factors)))
            (places[factor] if isinstance(factor, Draw) else offsets).append(monomial.weight)
        return _Form(added(offsets), [added(parts) for parts in before], [added(parts) for parts in after])

    def _moves(self) -> dict[str, Term]:
        """A variable that uses one from the same step inherits its transition and its noise."""
        size = len(self.slots)
        transition, loading, noise = list[list[Term]](), list[list[Term]](), list[Term]()
        for at, sample in enumerate(self.slots):
            unit: list[Term] = [Constant(int(at == other)) for other in range(size)]
            form = self._form(sample.dist.operands[0]) if sample.context else _Form(ZERO, unit, [])
            if any(slope != ZERO for slope in form.after[at:]):
                raise _Nonlinear(self.variables)
            self._require_plain(sample.dist.operands[1])
            noise.append(call("normal", form.offset, sample.dist.operands[1]) if sample.context else ZERO)
            transition.append(_combined(form.before, form.after, transition))
            loading.append(_combined(unit, form.after, loading))
        moves = {"transition": self._shaped([self._shaped(row) for row in transition]), "noise": self._shaped(noise)}
        if any(
            entry != Constant(int(at == other)) for at, row in enumerate(loading) for other, entry in enumerate(row)
        ):
            moves["loading"] = call("vector", *(call("vector", *row) for row in loading))
        return moves

    def _shaped(self, parts: Sequence[Term]) -> Term:
        return parts[0] if len(self.slots) == 1 else call("vector", *parts)

    def _observed(self) -> dict[str, Term]:
        found: dict[str, list[Term]] = {}
        for observe in self.readings:
            (mean, sd), value = observe.dist.operands, observe.value
            self._require_plain(sd, value)
            form = self._form(mean)
            is_earlier = any(slope != ZERO for slope in form.before[: len(self.moving)])
            if is_earlier and any(slope != ZERO for slope in form.after):
                raise _Nonlinear(self.variables)
            row = self._shaped([added(pair) for pair in zip(form.before, form.after, strict=True)])
            reading = record(row=row, noise=call("normal", form.offset, sd), value=value)
            for test in reversed(tests_in(observe.context)):
                reading = branch(test, reading, NIL)
            found.setdefault("earlier_readings" if is_earlier else "readings", []).append(reading)
        return {name: call("vector", *readings) for name, readings in found.items()}

    def solved(self) -> Graph | None:
        if len(self.slots) > MAX_STATES:
            return None
        self._require_plain(*(sample.dist for sample in self.fixed))
        dists: dict[Term, Term] = {sample.draw: sample.dist for sample in self.fixed}
        firsts = [self.starts.get(x.variable, ZERO) if x.context else x.draw for x in self.slots]
        priors = self._shaped([dists.get(term, term) for term in firsts])
        smoothing, path = smoother(self.first, priors, record(**self._moves(), **self._observed()))

        def entry(at: int) -> Callable[..., Term]:
            def read(*indices: Term) -> Term:
                state = item(call("drop", ONE, path), indices[0]) if indices else item(path, ZERO)
                return state if len(self.slots) == 1 else item(state, Constant(at))

            return read

        values = {sample.variable: entry(at) for at, sample in enumerate(self.slots)}
        values.update(
            {term.variable: entry(at) for at, term in enumerate(firsts) if isinstance(term, Draw) and term in dists}
        )
        return self.graph.rewritten(RULE, [*self.samples, *self.users], [smoothing]).with_values(values)


def _combined(own: Sequence[Term], slopes: Sequence[Term], rows: Sequence[Sequence[Term]]) -> list[Term]:
    """A row, plus multiples of earlier ones."""
    pairs = [(slope, row) for slope, row in zip(slopes, rows, strict=False) if slope != ZERO]
    return [
        added([entry, *(call("*", slope, row[at]) for slope, row in pairs if row[at] != ZERO)])
        for at, entry in enumerate(own)
    ]
