"""The model graph: statements that draw and weigh, each inside its plates and guards, and a result.

A scan is a plate whose draws depend on earlier iterations of the same plate.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple, Self

from ppc.compiler.graph.integers import Linear, is_nonnegative, linear
from ppc.compiler.graph.intervals import bounds_of
from ppc.compiler.graph.simplify import (
    ITEM,
    bounds,
    branch,
    call,
    decide,
    each,
    facts_of,
    replaced,
    rewrite,
    simplified,
    size_of,
    substitute,
    unconverted,
)
from ppc.compiler.graph.terms import (
    ANY_NUMBER,
    FALSE,
    NIL,
    NO_EFFECT,
    ONE,
    TRUE,
    Bounds,
    Call,
    Draw,
    Effect,
    Index,
    Input,
    Lambda,
    Symbol,
    Term,
    Variable,
    draws_in,
    family_of,
    parameters_of,
    standard,
    walk,
)
from ppc.grammar import ir
from ppc.grammar.errors import Span
from ppc.runtime.ops import Kind

Change = Callable[[Term], Term]


class Plate(NamedTuple):
    iteration: Index
    size: Term


class Guard(NamedTuple):
    test: Term


Nest = tuple[Plate | Guard, ...]  # the loops and branches around a statement, outermost first


def plates_in(context: Nest) -> list[Plate]:
    return [level for level in context if isinstance(level, Plate)]


def tests_in(context: Nest) -> list[Term]:
    return [level.test for level in context if isinstance(level, Guard)]


def indices_in(context: Nest) -> tuple[Index, ...]:
    return tuple(plate.iteration for plate in plates_in(context))


def terms_in(context: Nest) -> list[Term]:
    return [level.size if isinstance(level, Plate) else level.test for level in context]


@dataclass(frozen=True, eq=False)
class Statement:
    """It runs once for each iteration of its plates in which its guards hold. `site` is the user's code."""

    site: ir.Node
    context: Nest

    @property
    def operands(self) -> Sequence[Term]:
        raise NotImplementedError

    def with_operands(self, operands: Sequence[Term]) -> Self:
        raise NotImplementedError

    @property
    def defined(self) -> Variable | None:
        return None

    @property
    def may_weigh(self) -> bool:
        return True

    @property
    def plates(self) -> list[Plate]:
        return plates_in(self.context)

    @property
    def indices(self) -> tuple[Index, ...]:
        return indices_in(self.context)

    @property
    def terms(self) -> list[Term]:
        return [*terms_in(self.context), *self.operands]

    @cached_property
    def free(self) -> frozenset[Symbol]:
        return frozenset().union(*(term.free for term in self.terms))

    def mapped(self, change: Change) -> Self:
        context = tuple(
            Plate(level.iteration, change(level.size)) if isinstance(level, Plate) else Guard(change(level.test))
            for level in self.context
        )
        return replace(self.with_operands([change(operand) for operand in self.operands]), context=context)

    def substituted(self, values: Mapping[Symbol, Term]) -> Self:
        return self.mapped(lambda term: substitute(term, values))


@dataclass(frozen=True, eq=False)
class Sample(Statement):
    """It is `total` if its distribution is known to be valid, so that it can be left out if nothing uses it."""

    variable: Variable
    dist: Term
    is_total: bool = False

    @property
    def operands(self) -> Sequence[Term]:
        return [self.dist]

    def with_operands(self, operands: Sequence[Term]) -> Self:
        return replace(self, dist=operands[0])

    @property
    def defined(self) -> Variable:
        return self.variable

    @property
    def may_weigh(self) -> bool:
        return False

    @property
    def draw(self) -> Draw:
        return Draw(self.variable, self.indices)


@dataclass(frozen=True, eq=False)
class Observe(Statement):
    """The value counts `times` over, which need not be a whole number."""

    dist: Term
    value: Term
    times: Term = ONE
    is_pooled: bool = False  # so its value is in the support, whatever that depends on

    @property
    def operands(self) -> Sequence[Term]:
        return [self.dist, self.value, self.times]

    def with_operands(self, operands: Sequence[Term]) -> Self:
        return replace(self, dist=operands[0], value=operands[1], times=operands[2])

    @property
    def log_weight(self) -> Term:
        return call("*", self.times, call("log-density", self.dist, self.value))


@dataclass(frozen=True, eq=False)
class Factor(Statement):
    log_weight: Term
    is_from_source: bool = False  # or else a pass has left it, as the evidence of what it solved

    @property
    def operands(self) -> Sequence[Term]:
        return [self.log_weight]

    def with_operands(self, operands: Sequence[Term]) -> Self:
        return replace(self, log_weight=operands[0])


@dataclass(frozen=True, eq=False)
class Opaque(Statement):
    """A call that has effects, and that no pass looks into. `variable` is what it returns."""

    variable: Variable
    function: Term
    args: Sequence[Term]
    effects: Effect = NO_EFFECT

    @property
    def operands(self) -> Sequence[Term]:
        return [self.function, *self.args]

    def with_operands(self, operands: Sequence[Term]) -> Self:
        return replace(self, function=operands[0], args=operands[1:])

    @property
    def defined(self) -> Variable:
        return self.variable

    @property
    def may_weigh(self) -> bool:
        return Effect.WEIGHS in self.effects


class Gain(Enum):
    """When a rewrite makes the graph's program better than its source, which is otherwise kept as it was written."""

    IN_A_LOOP = auto()  # the specialiser does as well with statements that run once
    FOR_A_RUN = auto()  # it is quicker, but no easier to read
    ALWAYS = auto()


class Rewrite(NamedTuple):
    """A rule, and the statements that it solved or replaced."""

    rule: str
    statements: Sequence[Statement]
    gain: Gain = Gain.IN_A_LOOP

    def is_gain(self, is_printed: bool) -> bool:
        if self.gain is Gain.IN_A_LOOP:
            return any(statement.plates for statement in self.statements)
        return self.gain is Gain.ALWAYS or not is_printed

    @property
    def spans(self) -> set[Span]:
        return {statement.site.span for statement in self.statements}


@dataclass(frozen=True, eq=False)
class Graph:
    """A draw may stand anywhere. Opaque statements keep their order, and so does a weight that may rule a run out."""

    inputs: Sequence[Input]
    statements: Sequence[Statement]
    result: Term
    rewrites: Sequence[Rewrite] = ()
    log_evidence: float = 0.0  # of the weights that were constants

    @cached_property
    def samples(self) -> dict[Variable, Sample]:
        return {each.variable: each for each in self.statements if isinstance(each, Sample)}

    def mapped(self, change: Change) -> "Graph":
        statements = [statement.mapped(change) for statement in self.statements]
        return replace(self, statements=settled(statements), result=simplified(change(self.result), ()))

    def users(self, variables: Collection[Variable]) -> list[Statement]:
        return [statement for statement in self.statements if not statement.free.isdisjoint(variables)]

    def descendants(self, variables: Iterable[Variable]) -> set[Variable]:
        """These, and all that depend on them."""
        found = set(variables)
        while more := {each.defined for each in self.users(found) if each.defined} - found:
            found |= more
        return found

    def is_recurrent(self, sample: Sample) -> bool:
        """Whether it depends on its own earlier draws, as a state of a scan does."""
        return bool(sample.plates) and not sample.free.isdisjoint(self.descendants([sample.variable]))

    def are_unguarded(self, *terms: Term) -> bool:
        """Whether all their variables are drawn outside any branch, so that they can be used anywhere."""
        used = frozenset().union(*(term.variables for term in terms))
        return not any(tests_in(each.context) for each in self.statements if each.defined in used)

    def weighing_users(self, variables: Collection[Variable]) -> list[Statement]:
        """The users that are weights, or that a weight depends on."""
        return [user for user in self.users(variables) if user.may_weigh or user.defined in self.weighed]

    @cached_property
    def weighed(self) -> set[Variable]:
        """The variables that some weight depends on."""
        found: set[Variable] = set()
        parents = {each.defined: each for each in self.statements if each.defined}
        waiting = [each for each in self.statements if each.may_weigh]
        while waiting:
            more = {symbol for symbol in waiting.pop().free if isinstance(symbol, Variable)} - found
            found |= more
            waiting += [parents[variable] for variable in more]
        return found

    def replaced(self, old: Sequence[Statement], new: Sequence[Statement]) -> "Graph":
        """With the new statements where the last of the old ones was."""
        last = max(map(self.statements.index, old))
        before = [statement for statement in self.statements[:last] if statement not in old]
        return replace(self, statements=[*before, *settled(new), *self.statements[last + 1 :]])

    def rewritten(
        self, rule: str, old: Sequence[Statement], new: Sequence[Statement], gain: Gain = Gain.IN_A_LOOP
    ) -> "Graph":
        """The same, with a record that the rule has solved the old ones."""
        return replace(self.replaced(old, new), rewrites=[*self.rewrites, Rewrite(rule, old, gain)])

    def with_values(self, values: Mapping[Variable, Callable[..., Term]]) -> "Graph":
        """With a term in place of each draw of these variables. Each function gets the draw's indices."""
        return self.mapped(lambda term: with_values(term, values))


def with_values(root: Term, values: Mapping[Variable, Callable[..., Term]]) -> Term:
    def replacement(term: Term) -> Term | None:
        return values[term.variable](*term.args) if isinstance(term, Draw) and term.variable in values else None

    return root if root.free.isdisjoint(values) else rewrite(root, replacement)


def variable_of(name: str, dist: Term) -> Variable:
    """A new variable, which knows what its distribution says of its values."""
    variable = Variable(name)
    family = family_of(dist.operands[0] if parameters_of(dist, "truncated") else dist)
    variable.bounds = _support(dist)
    variable.is_integer = bool(family and family.kind is Kind.INT and family is family_of(dist))
    variable.is_positive = bool(family and family.kind is Kind.FLOAT and variable.bounds[0] >= 0)
    return variable


def _support(dist: Term) -> Bounds:
    family = family_of(dist)
    if parameters_of(dist, "uniform-continuous", "uniform-discrete", "truncated"):
        low, high = dist.operands[-2:]
        return bounds_of(low)[0], bounds_of(high)[1]
    if parameters_of(dist, "dirichlet"):
        return 0.0, 1.0
    return (family.support.low, family.support.high) if family and family.support and not family.limits else ANY_NUMBER


def within(context: Nest, term: Term) -> Term:
    """The term, with the branches that its context decides taken."""
    return simplified(term, _facts(context), tests_in(context))


def _facts(context: Nest) -> list[Linear]:
    found = [bounds(*level) if isinstance(level, Plate) else facts_of(level.test) for level in context]
    return [fact for facts in found for fact in facts]


def settled(statements: Iterable[Statement]) -> list[Statement]:
    """Each simplified in its own context, without the guards that always hold. One that never runs is left out."""
    kept: list[Statement] = []
    for statement in statements:
        context: Nest = ()
        for level in statement.context:
            if isinstance(level, Plate):
                context += (Plate(level.iteration, within(context, level.size)),)
            elif (test := decide(within(context, level.test), _facts(context), tests_in(context))) != TRUE:
                context += (Guard(test),)
        if Guard(FALSE) not in context or statement.defined:
            operands = [within(context, operand) for operand in statement.operands]
            kept.append(replace(statement.with_operands(operands), context=context))
    return kept


def guarded(tests: Sequence[Term], then: Term, otherwise: Term) -> Term:
    """`then` where all the tests hold."""
    for test in reversed(tests):
        then = branch(test, then, otherwise)
    return then


def unless_empty(rows: Term, term: Term) -> Term:
    """A number that is taken out of a loop, and must not fail if the loop has no rows, as a mean of them would."""
    may_fail = any(part.is_data and part.free and isinstance(part, Call) for part in walk(term))
    return branch(call("zero?", size_of(rows)), ONE, term) if may_fail else term


def collected(context: Nest, body: Term) -> Term:
    """The sequence of `body` for each time that the context is entered."""
    if not context:
        return call("vector", body)
    level, inner = context[0], context[1:]
    if isinstance(level, Guard):
        return branch(level.test, collected(inner, body), NIL)
    if not inner:
        return unconverted(each(level.iteration, level.size, body))
    if plates_in(inner):
        parts = each(level.iteration, level.size, collected(inner, body))
        return Call(standard("apply"), [standard("concat"), parts])
    *outer, last = tests_in(inner)
    test = guarded(outer, last, FALSE)
    kept, index = call("indices-where", each(level.iteration, level.size, test)), Index("i")
    row = call("ppc/item", kept.named("kept"), index)
    return each(index, call("count", kept), substitute(within(context, body), {level.iteration: row}))


def renamed(statement: Statement, old: Index, new: Index) -> Statement:
    """With another index for one of its plates."""
    context = tuple(
        Plate(new, level.size) if isinstance(level, Plate) and level.iteration == old else level
        for level in statement.context
    )
    return replace(statement, context=context).substituted({old: new})


def aligned(statement: Statement, other: Statement) -> Statement | None:
    """The statement over the other's indices, if its context starts with one like the other's.

    A plate that is no longer than the other's first one becomes that plate, with a guard.
    """
    for mine, theirs in zip(statement.indices, other.indices, strict=False):
        statement = renamed(statement, mine, theirs)
    match statement.context, other.context:
        case (Plate(index, size), *rest), (Plate(_, longer) as plate,) if size != longer:
            if is_nonnegative(linear(longer) - linear(size)):
                statement = replace(statement, context=(plate, Guard(call("<", index, size)), *rest))
    return statement if statement.context[: len(other.context)] == other.context else None


def over_items(plate: Plate, functions: Sequence[Lambda]) -> tuple[Term, list[Lambda]]:
    """A sequence to run over in place of a plate, and the functions with its item as a last parameter."""
    index, size = plate
    for term in walk(*functions):
        is_item = term.op in (ITEM, "nth") and term.operands[1:2] == (index,) and index not in term.operands[0].free
        if is_item and size_of(term.operands[0]) == size:
            row = Symbol(term.note.name or "item")
            found = [Lambda([*each.params, row], replaced(each.body, {term: row})) for each in functions]
            if not any(index in each.free for each in found):
                return term.operands[0], found
    return call("range", size), [Lambda([*each.params, index], each.body) for each in functions]


def faults(graph: Graph) -> Iterator[str]:
    """The checker: it says each way in which the graph is not well formed."""
    defined: dict[Symbol, Statement] = {}
    for statement in graph.statements:
        if statement.defined and statement.defined in defined:
            yield f"{statement.defined.name} is defined twice"
        if statement.defined:
            defined[statement.defined] = statement
    scopes: list[tuple[Term, Sequence[Index]]] = [(graph.result, ())]
    for statement in graph.statements:
        scopes += [(term, indices_in(statement.context[:at])) for at, term in enumerate(terms_in(statement.context))]
        scopes += [(term, statement.indices) for term in statement.operands]
    for term, indices in scopes:
        for symbol in term.free.difference(graph.inputs, indices, defined):
            yield f"{symbol.name} is used outside its scope"
        for draw in draws_in(term):
            if draw.variable in defined and len(draw.args) != len(defined[draw.variable].indices):
                yield f"{draw.variable.name} is used with {len(draw.args)} indices"
