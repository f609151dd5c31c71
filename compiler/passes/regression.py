"""Solves the Gaussian part of a model given the rest, where that is a linear regression, with or without groups.

The rows are pooled first, so that what is left to do for each particle does not grow with them.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from ppc.compiler.graph.model import (
    Factor,
    Graph,
    Observe,
    Sample,
    Statement,
    collected,
    terms_in,
    with_values,
)
from ppc.compiler.graph.simplify import (
    ITEM,
    SIZED,
    branch,
    call,
    each,
    field,
    item,
    replaced,
    size_of,
    substitute,
    total,
    unconverted,
)
from ppc.compiler.graph.terms import (
    ON_NUMBERS,
    ONE,
    ZERO,
    Call,
    Constant,
    Draw,
    Term,
    Variable,
    draws_in,
    family_of,
    standard,
)
from ppc.compiler.passes.affine import Monomial, added, degree, expanded, is_positive, minus, power, product, separated
from ppc.compiler.passes.setting import Setting, exhaustively

RULE = "linear regression"
# With more coefficients, factoring their matrix again for each particle costs more than drawing them.
MAX_WIDTH = 16


class _Block(NamedTuple):
    """Coefficients: `scale` times a Gaussian variable, or times numbers that are `given`. A scalar has no `size`."""

    variable: Variable | None
    given: Term | None
    scale: Term
    size: Term | None


class _Entry(NamedTuple):
    """One coefficient's part in the mean. A block that has a size is looked up at `place`."""

    place: Term | None
    monomial: Monomial


class _Response(NamedTuple):
    """An observation as `value ~ normal(entries, scale * sd)`. `value` and `scale` are the row's own data."""

    observe: Observe
    value: Term
    entries: Mapping[_Block, Sequence[_Entry]]
    scale: Term
    sd: Term

    @property
    def variables(self) -> set[Variable]:
        return {block.variable for block in self.entries if block.variable}

    def column(self, term: Term) -> Term:
        return collected(self.observe.context, term)

    def design(self, blocks: Sequence[_Block]) -> Term:
        columns = [_columns(block, self.entries.get(block, ())) for block in blocks]
        return self.column(columns[0] if len(blocks) == 1 and blocks[0].size else call("vector", *columns))

    @property
    def data(self) -> list[Term]:
        return [self.column(self.value), *([] if self.scale == ONE else [self.column(self.scale)])]


def regression(graph: Graph, setting: Setting) -> Graph:
    return exhaustively(graph, lambda graph, statement: _solved(graph, statement, setting))


def _is_data(term: Term) -> bool:
    return term.is_data


def _is_normal_row(statement: Statement) -> bool:
    if not isinstance(statement, Observe) or statement.times != ONE or statement.dist.op != "normal":
        return False
    return bool(family_of(statement.dist)) and all(map(_is_data, terms_in(statement.context)))


def _is_candidate(sample: Sample) -> bool:
    depth = {"normal": 1, "mvn": 0}.get(sample.dist.op or "", -1)
    is_plain = len(sample.context) == len(sample.plates) <= depth and sample.variable not in sample.free
    return is_plain and bool(family_of(sample.dist)) and all(map(_is_data, terms_in(sample.context)))


# Finding the linear model.


class _Model:
    """The observations that share Gaussian variables with a first one. A variable that is not linear is given up."""

    def __init__(self, graph: Graph, first: Observe) -> None:
        self.graph, self.first, self.weighed = graph, first, graph.weighed()
        self.candidates = {
            x: sample for x, sample in graph.samples.items() if x in self.weighed and _is_candidate(sample)
        }
        self.responses: list[_Response] = []
        self.gaussians: dict[Variable, Sample] = {}
        while offenders := self._attempt():
            self.candidates = {x: sample for x, sample in self.candidates.items() if x not in offenders}

    def _attempt(self) -> set[Variable]:
        """The variables to give up, if there are any."""
        found, statements = set(self.candidates) & self.first.free, [self.first]
        while True:
            users = [x for x in self.graph.users(found) if x.may_weigh or x.defined in self.weighed]
            linked = [x for x in users if _is_normal_row(x) or x.defined in self.candidates]
            if strangers := [x for x in users if x not in linked]:
                return {variable for variable in found if any(variable in x.free for x in strangers)}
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
        self.responses = [response for response in responses if isinstance(response, _Response)]
        offenders = set[Variable]().union(*(each for each in responses if isinstance(each, set)))
        scales: dict[Variable, Term] = {}
        for block in (block for response in self.responses for block in response.entries):
            if block.variable and scales.setdefault(block.variable, block.scale) != block.scale:
                offenders.add(block.variable)
        if len(self.responses) < len(statements) and not offenders:
            self.responses = []
        return offenders

    def is_shifted(self, sample: Sample) -> bool:
        """Whether its mean moves into the rows, and leaves a variable with a mean of zero."""
        mean = sample.dist.operands[0]
        return not mean.free.isdisjoint([*self.gaussians, *sample.indices])

    def non_centred(self, term: Term) -> Term:
        def shifted(sample: Sample) -> Callable[..., Term]:
            def value(*indices: Term) -> Term:
                mean = substitute(sample.dist.operands[0], dict(zip(sample.indices, indices, strict=True)))
                plus = "add" if sample.dist.op == "mvn" else "+"
                return call(plus, self.non_centred(mean), Draw(sample.variable, indices))

            return value

        return with_values(
            term, {x: shifted(sample) for x, sample in self.gaussians.items() if self.is_shifted(sample)}
        )

    def _response(self, observe: Observe) -> _Response | set[Variable]:
        """Or else the variables that stand in its way."""
        mean, noise = observe.dist.operands
        scale, sd = separated(noise, _is_data)
        if scale.free.isdisjoint(observe.indices):
            scale, sd = ONE, noise
        if not sd.free.isdisjoint(observe.indices):
            return set(self.gaussians) & observe.free
        if offenders := set(self.gaussians) & sd.free:
            return offenders
        means, values = (expanded(self.non_centred(term), _is_data) for term in (mean, observe.value))
        entries: dict[_Block, list[_Entry]] = {}
        constants = [_summed(monomial) for monomial in values if not monomial.factors]
        constants += [minus(_summed(monomial)) for monomial in means if not monomial.factors]
        for monomial in (*means, *(monomial.opposite for monomial in values)):
            if monomial.factors:
                if not (found := self._entry(monomial, observe)):
                    return _to_give_up(monomial, self.gaussians) or set(self.gaussians) & observe.free
                entries.setdefault(found[0], []).append(found[1])
        return _Response(observe, added(constants), entries, scale, sd)

    def _entry(self, monomial: Monomial, observe: Observe) -> tuple[_Block, _Entry] | None:
        indices = [*observe.indices, *([monomial.over.iteration] if monomial.over else [])]
        main = [factor for factor in monomial.factors if not factor.free.isdisjoint([*self.gaussians, *indices])]
        scale = product(factor for factor in monomial.factors if factor not in main)
        if not main:
            return _Block(None, ONE, scale, None), _Entry(None, monomial)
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
        return _Block(variable, None if variable else values, scale, size), _Entry(index, monomial)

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


def _to_give_up(monomial: Monomial, gaussians: Collection[Variable]) -> set[Variable]:
    """Of a product of Gaussian variables, a scalar, so that a whole plate of them may stay."""
    draws = [draw for draw in draws_in(*monomial.factors) if draw.variable in gaussians]
    return {draw.variable for draw in sorted(draws, key=lambda draw: len(draw.args))[:1]}


# Its columns.


def _summed(monomial: Monomial) -> Term:
    return total(each(*monomial.over, monomial.weight)) if monomial.over else monomial.weight


def _index_of(entry: _Entry) -> Term:
    assert entry.place
    return branch(entry.monomial.guard, entry.place, ZERO)


def _columns(block: _Block, entries: Sequence[_Entry]) -> Term:
    """What one row multiplies the block by."""
    if block.size is None:
        return added([_summed(entry.monomial) for entry in entries])
    vectors = []
    for entry in entries:
        weight, over = entry.monomial.weight, entry.monomial.over
        if over is None:
            vectors.append(call("one-hot", block.size, _index_of(entry), *([] if weight == ONE else [weight])))
        elif entry.monomial.is_whole or over.size.op != "min" or block.size not in over.size.operands:
            vectors.append(unconverted(each(*over, weight)))
        else:
            vectors.append(each(over.iteration, block.size, branch(call("<", *over), weight, ZERO)))
    return vectors[0] if len(vectors) == 1 else call("add", *vectors) if vectors else call("zero-vector", block.size)


def _groupings(model: _Model, blocks: Sequence[_Block]) -> Iterator[tuple[_Response, Term, list[_Block]]]:
    """Each way to put one observation's rows in groups, with the blocks of which each group has its own entry."""
    found: dict[tuple[int, Term | None, Term], list[_Block]] = {}
    for block in blocks:
        sample = model.gaussians[block.variable] if block.variable else None
        users = [at for at, response in enumerate(model.responses) if block in response.entries]
        if sample and sample.plates and len(users) == 1 and sample.dist.operands[1].free.isdisjoint(sample.indices):
            entries = model.responses[users[0]].entries[block]
            if not any(entry.monomial.over for entry in entries) and len(set(map(_index_of, entries))) == 1:
                found.setdefault((users[0], block.size, _index_of(entries[0])), []).append(block)
    for (at, _, index), own in found.items():
        if not index.free.isdisjoint(model.responses[at].observe.indices):
            yield model.responses[at], index, own


# Writing the solution.


def _prior(model: _Model, block: _Block) -> Term:
    """Of one entry, if the block is a plate."""
    if block.variable is None:
        assert block.given
        return (
            call("mul", block.scale, block.given)
            if block.size and block.scale != ONE
            else call("*", block.scale, block.given)
        )
    sample = model.gaussians[block.variable]
    mean, spread = sample.dist.operands
    if sample.dist.op == "mvn":
        return sample.dist
    mean = ZERO if model.is_shifted(sample) or mean == ZERO else call("*", block.scale, mean)
    return call("normal", mean, call("*", block.scale, spread))


def _priors(model: _Model, blocks: Sequence[_Block]) -> Term:
    parts = []
    for block in blocks:
        plates = model.gaussians[block.variable].plates if block.variable else []
        parts.append(each(*plates[0], _prior(model, block)) if plates else _prior(model, block))
    return call("vector", *parts)


def _common_scale(model: _Model, blocks: Sequence[_Block]) -> tuple[Draw, float] | None:
    """A variable, if one power of it multiplies the noise and the sd of every prior, as in the normal-gamma model."""
    for draw in draws_in(model.responses[0].sd):
        degrees = {degree(response.sd, draw) for response in model.responses}
        means = [_prior(model, block) for block in blocks if not block.variable]
        for prior in (_prior(model, block) for block in blocks if block.variable):
            spread = degree(prior.operands[1], draw)
            degrees.add(spread / 2 if spread and prior.op == "mvn" else spread)
            means.append(prior.operands[0])
        exponent = degrees.pop()
        if exponent and not degrees and draw.variable.is_positive and not any(draw.variable in x.free for x in means):
            return draw, exponent
    return None


def _hides_a_closed_form(model: _Model, blocks: Sequence[_Block]) -> bool:
    """Whether a variable that is taken as given might be solved by delayed sampling, if the rows stayed as they are."""
    samples, priors = model.graph.samples, [_prior(model, block) for block in blocks]
    if any(not term.variables <= samples.keys() for term in (*priors, *(each.sd for each in model.responses))):
        return True  # it comes from code that is opaque
    means = [prior.operands[0] if block.variable else prior for block, prior in zip(blocks, priors, strict=True)]
    for monomial in (monomial for mean in means for monomial in expanded(mean, _is_data)):
        gaussian = [
            factor
            for factor in monomial.factors
            if any(samples[variable].dist.op in ("normal", "mvn") for variable in factor.variables)
        ]
        if len(gaussian) == 1 and gaussian[0].op not in ON_NUMBERS:
            return True
    return False


def _is_worthwhile(
    model: _Model, shared: Sequence[_Block], has_groups: bool, is_closed: bool, setting: Setting
) -> bool:
    """A size that is not known yet counts in its favour."""
    width = sum(setting.data.size(block.size or ONE) or 1 for block in shared)
    if is_closed and setting.is_printed:
        rows = [setting.data.size(size_of(response.data[0])) for response in model.responses]
        return None in rows or width <= max(MAX_WIDTH, sum(filter(None, rows)))
    return width <= MAX_WIDTH and not (is_closed and has_groups)  # the array solver is quicker at a large closed form


def _solved(graph: Graph, first: Statement, setting: Setting) -> Graph | None:
    if (
        not isinstance(first, Observe)
        or not first.plates
        or not _is_normal_row(first)
        or (first.dist.is_data and first.value.is_data)
    ):
        return None
    model = _Model(graph, first)
    if not model.responses or any(x.dist.op == "mvn" and model.is_shifted(x) for x in model.gaussians.values()):
        return None
    found = dict.fromkeys(block for response in model.responses for block in response.entries)
    order = [*model.gaussians, None]
    blocks = sorted(found, key=lambda block: order.index(block.variable))
    if set(model.gaussians) - {block.variable for block in blocks}:
        return None
    if _hides_a_closed_form(model, blocks):
        return None
    common = _common_scale(model, blocks)
    groupings = [] if common else list(_groupings(model, blocks))
    grouping = max(groupings, key=lambda each: setting.data.size(each[2][0].size or ONE) or 0, default=None)
    own = grouping[2] if grouping else []
    shared = [block for block in blocks if block not in own]

    arguments = [_priors(model, shared)]
    if grouping:
        main, index, _ = grouping
        columns = [added([entry.monomial.weight for entry in main.entries[block]]) for block in own]
        tables = [main.column(index), main.column(call("vector", *columns)), main.design(shared), *main.data]
        statistics = call("multilevel-statistics", own[0].size or ONE, *tables).named("statistics")
        arguments += [call("vector", *(_prior(model, block) for block in own)), statistics, main.sd]
    for response in model.responses:
        if not grouping or response is not grouping[0]:
            arguments += [
                call("normal-statistics", response.design(shared), *response.data).named("statistics"),
                response.sd,
            ]
    if common:
        arguments = [replaced(argument, {common[0]: ONE}) for argument in arguments]
    fit = call("multilevel-regression" if grouping else "linear-regression", *arguments).named("fit")
    if not _is_worthwhile(model, shared, bool(grouping), fit.is_data, setting):
        return None

    weights: list[Statement] = [Factor(first.site, (), field(fit, "log-weight" if common else "log-evidence"))]
    posterior = field(fit, "posterior")
    if common:
        noise = call("normal", ZERO, power(*common))
        weights.append(Observe(first.site, (), noise, field(fit, "residual"), field(fit, "size")))
        posterior = Call(field(fit, "scaled-posterior"), [power(*common)])
    samples = list(model.gaussians.values())
    drawn = [Sample(sample.site, (), Variable("coefficients"), posterior, is_total=True) for sample in samples[:1]]
    old = [*samples, *(response.observe for response in model.responses)]
    graph = graph.rewritten(RULE, old, [*weights, *drawn])
    return graph.mapped(model.non_centred).with_values(_values(model, drawn[0].draw, shared, own)) if drawn else graph


def _values(
    model: _Model, drawn: Term, shared: Sequence[_Block], own: Sequence[_Block]
) -> dict[Variable, Callable[..., Term]]:
    """How each variable is read from a draw of all the coefficients."""

    def value(block: _Block, variable: Variable) -> Callable[..., Term]:
        name = variable.plural or variable.name
        name += "-offset" if model.is_shifted(model.gaussians[variable]) else ""

        def read(*indices: Term) -> Term:
            if block in own:
                groups = Call(standard(SIZED), [item(drawn, ONE).named("offsets"), block.size or ONE])
                found = item(item(groups, indices[0]).named("offset"), Constant(own.index(block)))
            else:
                found = item(item(drawn, ZERO).named("shared") if own else drawn, Constant(shared.index(block))).named(
                    name
                )
                found = Call(standard(SIZED), [found, block.size]) if block.size else found
                found = item(found, indices[0]) if indices else found
            return call("/", found, block.scale)

        return read

    return {block.variable: value(block, block.variable) for block in (*shared, *own) if block.variable}
