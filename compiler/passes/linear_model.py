"""Finds the linear model that some normal observations make up: its coefficients, and each row's columns."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from ppc.compiler.graph.model import (
    Graph,
    Observe,
    Sample,
    Statement,
    collected,
    terms_in,
    tests_in,
    unless_empty,
    with_values,
)
from ppc.compiler.graph.simplify import (
    ITEM,
    branch,
    call,
    each,
    size_of,
    substitute,
    total,
    unconverted,
)
from ppc.compiler.graph.terms import (
    ONE,
    ZERO,
    Constant,
    Draw,
    Term,
    Variable,
    draws_in,
    family_of,
)
from ppc.compiler.passes.affine import (
    Monomial,
    added,
    expanded,
    is_positive,
    minus,
    product,
    separated,
)
from ppc.compiler.passes.cases import Cut, cut_of


class Block(NamedTuple):
    """Coefficients: `scale` times a Gaussian variable, or times numbers that are `given`. A scalar has no `size`."""

    variable: Variable | None
    given: Term | None
    scale: Term
    size: Term | None


class Entry(NamedTuple):
    """One coefficient's part in the mean. A block that has a size is looked up at `place`."""

    place: Term | None
    monomial: Monomial


class Response(NamedTuple):
    """An observation as `value ~ normal(entries, scale * sd)`. `value` and `scale` are the row's own data."""

    observe: Observe
    value: Term
    entries: Mapping[Block, Sequence[Entry]]
    scale: Term
    sd: Term

    @property
    def cut(self) -> Cut | None:
        """If a random point decides which rows are observed."""
        return None if _has_known_rows(self.observe) else cut_of(self.observe)

    @property
    def noise(self) -> Term:
        """`sd`, outside the loop."""
        return unless_empty(self.column(self.value), self.sd) if self.sd.is_data else self.sd

    def column(self, term: Term) -> Term:
        return collected((self.cut.plate,) if self.cut else self.observe.context, term)

    def statistics(self, blocks: Sequence[Block]) -> Term:
        arguments = [self.design(blocks), *self.data]
        if self.cut:
            return self.cut.statistics("normal-statistics", *arguments)
        return call("normal-statistics", *arguments).named("statistics")

    def design(self, blocks: Sequence[Block]) -> Term:
        columns = [_columns(block, self.entries.get(block, ())) for block in blocks]
        return self.column(columns[0] if len(blocks) == 1 and blocks[0].size else call("vector", *columns))

    @property
    def data(self) -> list[Term]:
        return [self.column(self.value), *([] if self.scale == ONE else [self.column(self.scale)])]


def is_data(term: Term) -> bool:
    return term.is_data


def _has_known_rows(statement: Statement) -> bool:
    return all(map(is_data, terms_in(statement.context)))


def _is_normal_row(statement: Statement) -> bool:
    if not isinstance(statement, Observe) or statement.times != ONE or statement.dist.op != "normal":
        return False
    return bool(family_of(statement.dist)) and (_has_known_rows(statement) or bool(cut_of(statement)))


def _is_candidate(graph: Graph, sample: Sample) -> bool:
    depth = {"normal": 1, "mvn": 0}.get(sample.dist.op or "", -1)
    is_plain = len(sample.context) == len(sample.plates) <= depth and not graph.is_recurrent(sample)
    return is_plain and bool(family_of(sample.dist)) and _has_known_rows(sample)


class LinearModel:
    """The observations that share Gaussian variables with a first one. A variable that is not linear is given up."""

    def __init__(self, graph: Graph, first: Observe, may_solve: bool) -> None:
        self.graph, self.first = graph, first
        weighed = {x: sample for x, sample in graph.samples.items() if x in graph.weighed}
        self.candidates = {x: sample for x, sample in weighed.items() if may_solve and _is_candidate(graph, sample)}
        self.responses: list[Response] = []
        self.gaussians: dict[Variable, Sample] = {}
        while offenders := self._attempt():
            self.candidates = {x: sample for x, sample in self.candidates.items() if x not in offenders}

    def _attempt(self) -> set[Variable]:
        """The variables to give up, if there are any."""
        found, statements = set(self.candidates) & self.first.free, [self.first]
        while True:
            users = self.graph.weighing_users(found)
            linked = [x for x in users if _is_normal_row(x) or x.defined in self.candidates]
            if nonlinear := [x for x in users if x not in linked]:
                return {variable for variable in found if any(variable in x.free for x in nonlinear)}
            reached = [*linked, *(self.candidates[variable] for variable in found)]
            more = {
                x for statement in reached for x in self.candidates if x in statement.free or x is statement.defined
            }
            if more <= found:
                statements += [x for x in linked if isinstance(x, Observe) and x is not self.first]
                break
            found |= more
        self.gaussians = {x: sample for x, sample in self.candidates.items() if x in found}
        if in_sds := {x for sample in self.gaussians.values() for x in found if x in sample.dist.operands[1].free}:
            return in_sds
        responses = [self._response(observe) for observe in statements]
        self.responses = [response for response in responses if isinstance(response, Response)]
        offenders = set[Variable]().union(*(each for each in responses if isinstance(each, set)))
        scales: dict[Variable, Term] = {}
        for block in (block for response in self.responses for block in response.entries):
            if block.variable and scales.setdefault(block.variable, block.scale) != block.scale:
                offenders.add(block.variable)
        if len(self.responses) < len(statements) and not offenders:
            self.responses = []
        return offenders

    @property
    def blocks(self) -> list[Block]:
        """In the order of their variables, and then those that are given."""
        order = [*self.gaussians, None]
        found = dict.fromkeys(block for response in self.responses for block in response.entries)
        return sorted(found, key=lambda block: order.index(block.variable))

    def is_shifted(self, sample: Sample) -> bool:
        """Whether its mean moves into the rows, and leaves a variable with a mean of zero."""
        mean = sample.dist.operands[0]
        return not mean.free.isdisjoint([*self.gaussians, *sample.indices])

    def non_centred(self, term: Term) -> Term:
        def shifted(sample: Sample) -> Callable[..., Term]:
            def value(*indices: Term) -> Term:
                whole = [call("long", index) for index in indices]  # `nth` takes a float
                mean = substitute(sample.dist.operands[0], dict(zip(sample.indices, whole, strict=True)))
                plus = "add" if sample.dist.op == "mvn" else "+"
                return call(plus, self.non_centred(mean), Draw(sample.variable, indices))

            return value

        return with_values(
            term, {x: shifted(sample) for x, sample in self.gaussians.items() if self.is_shifted(sample)}
        )

    def _response(self, observe: Observe) -> Response | set[Variable]:
        """Or else the variables that stand in its way."""
        mean, noise = observe.dist.operands
        scale, sd = separated(noise, is_data)
        may_fail_with_no_rows = bool(tests_in(observe.context)) and not isinstance(scale, Constant)
        if scale.free.isdisjoint(observe.indices) and not may_fail_with_no_rows:
            scale, sd = ONE, noise
        if not sd.free.isdisjoint(observe.indices):
            return set(self.gaussians) & observe.free
        if offenders := set(self.gaussians) & sd.free.union(*(term.free for term in terms_in(observe.context))):
            return offenders
        means, values = (expanded(self.non_centred(term), is_data) for term in (mean, observe.value))
        entries: dict[Block, list[Entry]] = {}
        constants = [_summed(monomial) for monomial in values if not monomial.factors]
        constants += [minus(_summed(monomial)) for monomial in means if not monomial.factors]
        for monomial in (*means, *(monomial.opposite for monomial in values)):
            if monomial.factors:
                if not (found := self._entry(monomial, observe)):
                    return _to_give_up(monomial, self.gaussians) or set(self.gaussians) & observe.free
                entries.setdefault(found[0], []).append(found[1])
        return Response(observe, added(constants), entries, scale, sd)

    def _entry(self, monomial: Monomial, observe: Observe) -> tuple[Block, Entry] | None:
        indices = [*observe.indices, *([monomial.over.iteration] if monomial.over else [])]
        main = [factor for factor in monomial.factors if not factor.free.isdisjoint([*self.gaussians, *indices])]
        scale = product(factor for factor in monomial.factors if factor not in main)
        if not main:
            return Block(None, ONE, scale, None), Entry(None, monomial)
        if len(main) > 1 or not (found := self._lookup(main[0])):
            return None
        values, size, index = found
        variable = next((x for x in self.gaussians if x in main[0].free), None)
        is_summed = bool(monomial.over) and index is not None
        if index and (not index.is_data or not values.free.isdisjoint(indices)):
            return None
        if (monomial.over and index and index != monomial.over.iteration) or not (variable or is_summed):
            return None
        if variable and scale != ONE and (not is_positive(scale) or self.gaussians[variable].dist.op == "mvn"):
            return None
        return Block(variable, None if variable else values, scale, size), Entry(index, monomial)

    def _lookup(self, factor: Term) -> tuple[Term, Term | None, Term | None] | None:
        """The numbers that a factor is one of, how many they are, and which one it is."""
        is_item = factor.op in (ITEM, "nth") and len(factor.operands) == 2
        draw = factor.operands[0] if is_item else factor
        sample = self.graph.samples.get(draw.variable) if isinstance(draw, Draw) else None
        if not sample or len(sample.context) > len(sample.plates) or len(sample.plates) + is_item > 1:
            return None
        if is_item != (sample.dist.op in ("mvn", "dirichlet")):
            return None
        if is_item:
            size = size_of(sample.dist.operands[0])
            return (draw, size, factor.operands[1]) if size.is_data else None
        if not sample.plates:
            return draw, None, None
        index, size = sample.plates[0]
        return (each(index, size, sample.draw), size, factor.args[0]) if size.is_data else None


def linear_model(graph: Graph, first: Statement, *, may_solve: bool = True) -> LinearModel | None:
    """The model that a statement is a row of, if it is one. Unless it `may_solve`, all coefficients are given."""
    if not isinstance(first, Observe) or not first.plates or not _is_normal_row(first):
        return None
    if first.dist.is_data and first.value.is_data:
        return None
    model = LinearModel(graph, first, may_solve)
    if not model.responses or any(x.dist.op == "mvn" and model.is_shifted(x) for x in model.gaussians.values()):
        return None
    return model if model.gaussians.keys() <= {block.variable for block in model.blocks} else None


def _to_give_up(monomial: Monomial, gaussians: Collection[Variable]) -> set[Variable]:
    """Of a product of Gaussian variables, a scalar, so that a whole plate of them may stay."""
    draws = [draw for draw in draws_in(*monomial.factors) if draw.variable in gaussians]
    return {draw.variable for draw in sorted(draws, key=lambda draw: len(draw.args))[:1]}


def _summed(monomial: Monomial) -> Term:
    return total(each(*monomial.over, monomial.weight)) if monomial.over else monomial.weight


def _index_of(entry: Entry) -> Term:
    assert entry.place
    return branch(entry.monomial.guard, entry.place, ZERO)


def _columns(block: Block, entries: Sequence[Entry]) -> Term:
    """What one row multiplies the block by."""
    if block.size is None:
        return added([_summed(entry.monomial) for entry in entries])
    vectors = []
    for entry in entries:
        weight, over = entry.monomial.weight, entry.monomial.over
        if over is None:
            vectors.append(call("one-hot", block.size, _index_of(entry), *([] if weight == ONE else [weight])))
        elif entry.monomial.is_whole or over.size == block.size:
            vectors.append(unconverted(each(*over, weight)))
        else:  # a sum that is longer than the block fails here, as it does in the source
            size = call("max", block.size, over.size)
            vectors.append(each(over.iteration, size, branch(call("<", *over), weight, ZERO)))
    return vectors[0] if len(vectors) == 1 else call("add", *vectors) if vectors else call("zero-vector", block.size)


class Grouping(NamedTuple):
    """One observation's rows in groups, with the blocks of which each group has its own entry."""

    response: Response
    group: Term
    blocks: list[Block]


def groupings(model: LinearModel, blocks: Sequence[Block]) -> Iterator[Grouping]:
    found: dict[tuple[int, Term | None, Term], list[Block]] = {}
    for block in blocks:
        sample = model.gaussians[block.variable] if block.variable else None
        users = [at for at, response in enumerate(model.responses) if block in response.entries]
        if sample and sample.plates and len(users) == 1 and sample.dist.operands[1].free.isdisjoint(sample.indices):
            entries = model.responses[users[0]].entries[block]
            if not any(entry.monomial.over for entry in entries) and len(set(map(_index_of, entries))) == 1:
                found.setdefault((users[0], block.size, _index_of(entries[0])), []).append(block)
    for (at, _, index), own in found.items():
        if not index.free.isdisjoint(model.responses[at].observe.indices) and not model.responses[at].cut:
            yield Grouping(model.responses[at], index, own)
