"""Solves the Gaussian part of a model given the rest, where that is a linear regression, with or without groups.

The rows are pooled first, so that what is left to do for each particle does not grow with them.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ppc.compiler.graph.model import (
    Factor,
    Graph,
    Observe,
    Plate,
    Sample,
    Statement,
    tests_in,
)
from ppc.compiler.graph.simplify import (
    SIZED,
    call,
    each,
    field,
    item,
    size_of,
)
from ppc.compiler.graph.terms import (
    ON_NUMBERS,
    ONE,
    ZERO,
    Call,
    Constant,
    Draw,
    Index,
    Term,
    Variable,
    draws_in,
    family_of,
    standard,
)
from ppc.compiler.passes.affine import (
    added,
    at_one,
    degree,
    expanded,
    power,
)
from ppc.compiler.passes.cases import arms
from ppc.compiler.passes.linear_model import Block, Grouping, LinearModel, groupings, is_data, linear_model
from ppc.compiler.passes.setting import Setting, exhaustively

RULE = "linear regression"
# With more coefficients, factoring their matrix again for each particle costs more than drawing them.
MAX_WIDTH = 16
_MAX_POOLED_WIDTH = 128  # the code for a particle grows with its square
_ROWS_WORTH_A_GROUP = 100  # with fewer, the array solver is quicker at a closed form


def regression(graph: Graph, setting: Setting) -> Graph:
    return exhaustively(graph, lambda graph, statement: _step(graph, statement, setting))


def _step(graph: Graph, statement: Statement, setting: Setting) -> Graph | None:
    """A run has its own way to a change point, so that is only split to be printed."""
    if not isinstance(statement, Observe) or not statement.plates or statement.dist.op not in ("normal", "mvn"):
        return None
    for rows in (arms(statement) if setting.is_printed else [], _decorrelated(statement)):
        rewritten = graph.replaced([statement], rows) if rows else graph
        new = [each for each in rewritten.statements if each not in graph.statements]
        solved = _solved(rewritten, new[0], setting) if new else None
        if solved and any(isinstance(old, Sample) for old in solved.rewrites[-1].statements):
            return solved
    return _solved(graph, statement, setting)


def _decorrelated(observe: Observe) -> list[Observe]:
    """An `mvn` with a known covariance, as one normal for each entry given those before it."""
    if observe.dist.op != "mvn" or not family_of(observe.dist) or observe.times != ONE:
        return []
    mean, covariance = observe.dist.operands
    if not covariance.is_data or not covariance.free.isdisjoint(observe.indices) or tests_in(observe.context):
        return []
    index, parts = Index("j"), call("decorrelation", covariance).named("parts")
    row, sd = (item(field(parts, key), index) for key in ("rows", "sds"))
    context = (*observe.context, Plate(index, size_of(covariance)))
    return [Observe(observe.site, context, call("normal", call("dot", row, mean), sd), call("dot", row, observe.value))]


def _prior(model: LinearModel, block: Block) -> Term:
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


def _priors(model: LinearModel, blocks: Sequence[Block]) -> Term:
    parts = []
    for block in blocks:
        plates = model.gaussians[block.variable].plates if block.variable else []
        parts.append(each(*plates[0], _prior(model, block)) if plates else _prior(model, block))
    return call("vector", *parts)


def _common_scale(model: LinearModel, blocks: Sequence[Block]) -> tuple[Draw, float] | None:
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


def _hides_a_closed_form(model: LinearModel, blocks: Sequence[Block]) -> bool:
    """Whether a variable that is taken as given might be solved by delayed sampling, if the rows stayed as they are."""
    samples, priors = model.graph.samples, [_prior(model, block) for block in blocks]
    if any(not term.variables <= samples.keys() for term in (*priors, *(each.sd for each in model.responses))):
        return True  # it comes from code that is opaque
    means = [prior.operands[0] if block.variable else prior for block, prior in zip(blocks, priors, strict=True)]
    for monomial in (monomial for mean in means for monomial in expanded(mean, is_data)):
        gaussian = [
            factor
            for factor in monomial.factors
            if any(samples[variable].dist.op in ("normal", "mvn") for variable in factor.variables)
        ]
        if len(gaussian) == 1 and gaussian[0].op not in ON_NUMBERS:
            return True
    return False


class _Fit(NamedTuple):
    """The call that solves a model. `coefficients` takes a draw from its posterior to the shape of the priors."""

    term: Term
    coefficients: Callable[[Term], Term] = lambda drawn: drawn


def _solved(graph: Graph, first: Statement, setting: Setting) -> Graph | None:
    model = linear_model(graph, first)
    if model is None or (not setting.is_printed and any(response.cut for response in model.responses)):
        return None
    if _hides_a_closed_form(model, model.blocks):
        return None
    common = _common_scale(model, model.blocks)
    choices = [] if common else groupings(model, model.blocks)
    grouping = max(choices, key=lambda each: setting.data.size(each.blocks[0].size or ONE) or 0, default=None)
    own = grouping.blocks if grouping else []
    shared = [block for block in model.blocks if block not in own]
    arguments = [at_one(term, common[0]) if common else term for term in _arguments(model, shared, grouping)]
    fit: _Fit | None = _Fit(call("multilevel-regression" if grouping else "linear-regression", *arguments))
    if all(term.is_data for term in arguments):
        fit = fit if _is_closed_form_wanted(model, shared, own, setting) else None
    elif _width([block for block in shared if block.variable], setting) > MAX_WIDTH:
        fit = None if grouping else _on_axes(arguments, shared, setting)
        if fit is None:
            return _only_pooled(graph, first, setting)
    elif not _is_worth_pooling(model, shared, setting):
        fit = None
    return fit and _written(model, fit, common, shared, own)


def _width(blocks: Sequence[Block], setting: Setting) -> int:
    """A size that is not known yet counts as small."""
    return sum(setting.data.size(block.size or ONE) or 1 for block in blocks)


def _rows(model: LinearModel, setting: Setting) -> float:
    sizes = [setting.data.size(size_of(response.data[0])) for response in model.responses]
    return sum(math.inf if size is None else size for size in sizes)


def _is_worth_pooling(model: LinearModel, blocks: Sequence[Block], setting: Setting) -> bool:
    return _width(blocks, setting) <= max(MAX_WIDTH, min(_MAX_POOLED_WIDTH, _rows(model, setting)))


def _is_closed_form_wanted(model: LinearModel, shared: Sequence[Block], own: Sequence[Block], setting: Setting) -> bool:
    if setting.is_printed:
        return _width(shared, setting) <= max(MAX_WIDTH, _rows(model, setting))
    has_small_groups = _ROWS_WORTH_A_GROUP * _width(own[:1], setting) > _rows(model, setting)
    return _is_worth_pooling(model, shared, setting) and not has_small_groups


def _on_axes(arguments: Sequence[Term], blocks: Sequence[Block], setting: Setting) -> _Fit | None:
    """If only one sd is unknown, the coefficients' principal axes are independent whatever it is."""
    all_priors, statistics, sd, *others = arguments
    parts = [(block, item(all_priors, Constant(at))) for at, block in enumerate(blocks)]
    priors = call("vector", *(part for block, part in parts if block.variable))
    given = [part for block, part in parts if not block.variable]  # these come last
    axes = call("principal-axes", priors, statistics).named("axes")
    if others or not setting.data.knows(axes) or setting.data.value(axes) is None:
        return None

    def coefficients(drawn: Term) -> Term:
        numbers = call("add", field(axes, "mean"), call("mmul", field(axes, "loadings"), item(drawn, ZERO)))
        return call("ppc/shaped-like", priors, numbers).named("coefficients")

    standard_normals = call("repeat", size_of(field(axes, "mean")), call("normal", ZERO, ONE))
    return _Fit(
        call("linear-regression", call("vector", standard_normals, *given), field(axes, "statistics"), sd), coefficients
    )


def _only_pooled(graph: Graph, first: Statement, setting: Setting) -> Graph | None:
    model = linear_model(graph, first, may_solve=False)
    if model is None or not _is_worth_pooling(model, model.blocks, setting):
        return None
    return _written(model, _Fit(call("linear-regression", *_arguments(model, model.blocks, None))), None, (), ())


def _written(
    model: LinearModel, solution: _Fit, common: tuple[Draw, float] | None, shared: Sequence[Block], own: Sequence[Block]
) -> Graph | None:
    fit, site = solution.term.named("fit"), model.first.site
    if not model.graph.are_unguarded(fit):
        return None
    weights: list[Statement] = [Factor(site, (), field(fit, "log-weight" if common else "log-evidence"))]
    posterior = field(fit, "posterior")
    if common:
        noise = call("normal", ZERO, power(*common))
        weights.append(Observe(site, (), noise, field(fit, "residual"), field(fit, "size"), is_pooled=True))
        posterior = Call(field(fit, "scaled-posterior"), [power(*common)])
    samples = list(model.gaussians.values())
    drawn = [Sample(sample.site, (), Variable("coefficients"), posterior, is_total=True) for sample in samples[:1]]
    old = [*samples, *(response.observe for response in model.responses)]
    graph = model.graph.rewritten(RULE, old, [*weights, *drawn])
    if not drawn:
        return graph
    values = _values(model, solution.coefficients(drawn[0].draw), shared, own)
    return graph.mapped(model.non_centred).with_values(values)


def _arguments(model: LinearModel, shared: Sequence[Block], grouping: Grouping | None) -> list[Term]:
    """Of `linear-regression`, or with groups of `multilevel-regression`."""
    arguments = [_priors(model, shared)]
    if grouping:
        main, index, own = grouping
        columns = [added([entry.monomial.weight for entry in main.entries[block]]) for block in own]
        tables = [main.column(index), main.column(call("vector", *columns)), main.design(shared), *main.data]
        statistics = call("multilevel-statistics", own[0].size or ONE, *tables).named("statistics")
        arguments += [call("vector", *(_prior(model, block) for block in own)), statistics, main.noise]
    for response in model.responses:
        if not grouping or response is not grouping.response:
            arguments += [response.statistics(shared), response.noise]
    return arguments


def _values(
    model: LinearModel, drawn: Term, shared: Sequence[Block], own: Sequence[Block]
) -> dict[Variable, Callable[..., Term]]:
    """How each variable is read from a draw of all the coefficients."""

    def value(block: Block, variable: Variable) -> Callable[..., Term]:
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
