"""Says what became of each `sample` and `observe`, and why."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from ppc.compiler.factor_graphs.factors import FactorGraph
from ppc.compiler.graph.model import Rewrite
from ppc.compiler.static.optimiser import Optimised
from ppc.compiler.summing.record import Record
from ppc.grammar import ir
from ppc.grammar.errors import Span, counted, listed
from ppc.inference.auto import STEPS
from ppc.inference.circuits import pictures
from ppc.inference.circuits.circuit import Circuit, TooWide
from ppc.inference.engines import Engines
from ppc.inference.planner import Plan, Planner, Trial
from ppc.options import usable_cores
from ppc.outputs.report import aligned
from ppc.runtime.delayed.ledger import Ledger

_RANDOM_FORMS = ("sample", "sample*", "observe", "factor")
_MAX_QUOTED = 28
Entry = TypeVar("Entry")


def random_sites(body: ir.Node) -> dict[Span, str]:
    """Each random form of a program, in the order of the source, with a name for it."""
    nodes = list(ir.walk_program(body))
    bound = [pair for node in nodes if isinstance(node, ir.Let) for pair in node.bindings]
    for loop in (node for node in nodes if isinstance(node, ir.Loop)):
        for values in (loop.inits, *(recur.args for recur in ir.own_recurs(loop.body))):
            bound += zip(loop.params, values, strict=True)
    names = {init: var.name for var, init in bound if var and var.is_named}
    sites = [node for node in nodes if ir.callee(node) in _RANDOM_FORMS]
    return {node.span: names.get(node) or quoted(node.span) for node in sorted(sites, key=lambda node: node.span.start)}


def quoted(span: Span) -> str:
    text = " ".join(span.text.split())
    return text if len(text) <= _MAX_QUOTED else text[: _MAX_QUOTED - 3] + "..."


def _joins(ledger: Ledger, parent: Span, child: Span) -> bool:
    return any((a.span, b.span) == (parent, child) for a, b in ledger.links)


def _by_span(table: Mapping[ir.Node, Entry]) -> dict[Span, Entry]:
    return {site.span: entry for site, entry in table.items()}


@dataclass
class Summing:
    """The finite variables' factor graph, and its circuit. With a `query`, that is left to run; else nothing is."""

    graph: FactorGraph
    circuit: Circuit | TooWide
    record: Record
    query: ir.Query | None = None
    is_enumerated: bool = False

    def text(self) -> str:
        if self.is_enumerated:
            return f"The answer is exact: a sum over the {self.graph.sizes[0]:,} ways that the finite draws can go."
        if isinstance(self.circuit, TooWide):
            return f"The program is a factor graph, but is {self.circuit.message}. So it is run by Gibbs sampling."
        lead = (
            "Each particle sums out finite variables. With one iteration of each loop, that is"
            if self.query
            else "The answer is exact, by"
        )
        return f"{lead} a circuit of " + pictures.description(self.circuit.elimination, self.record.labels()).replace(
            "\n", "\n  "
        )

    def picture(self, kind: str) -> str:
        if kind == "factors":
            return pictures.factor_graph(self.graph, self.record.labels())
        if isinstance(self.circuit, TooWide):
            raise self.circuit
        return pictures.circuit(self.circuit, self.record.labels())


@dataclass
class Explanation:
    """`static` is None if the compiler's closed forms are not used, and `dynamic` says what the runtime delays."""

    source: ir.Query
    static: Optimised | None
    dynamic: Ledger
    plan: Plan | None
    trials: Sequence[Trial]
    is_exact: bool
    summing: Summing | None = None
    why_unsummed: str = ""
    moves: str = ""  # what tempering would do
    rewrites: Sequence[Rewrite] = ()  # of the model graph, which come before all the rest

    @property
    def after(self) -> ir.Query:
        if self.summing and self.summing.query:
            return self.summing.query
        return self.static.query if self.static else self.source

    def text(self) -> str:
        rows = [["line", "variable", "fate"], *([str(span.line), name, fate] for span, name, fate in self.fates())]
        parts = [
            f"Query {self.source.name}",
            aligned(rows, numeric_from=3) if len(rows) > 1 else "Nothing in it is random.",
        ]
        return "\n\n".join([*parts, *self._outcome()]) + "\n"

    def is_solved(self, parent: Span, child: Span) -> bool:
        """Whether a rule took this edge of the graphical model."""
        if any({parent, child} <= rewrite.spans for rewrite in self.rewrites):
            return True
        record = self.summing.record if self.summing else None
        if record and (parent in {site.span for site in record.sites} or _joins(record.ledger, parent, child)):
            return True
        return self.is_delayed(parent, child) or (self.static is not None and _joins(self.static.ledger, parent, child))

    def is_delayed(self, parent: Span, child: Span) -> bool:
        return _joins(self.dynamic, parent, child)

    def fates(self) -> Iterator[tuple[Span, str, str]]:
        static = self.static.ledger if self.static else Ledger()
        left = random_sites(self.static.query.body if self.static else self.source.body)
        solved, delayed = _by_span(static.rules), _by_span(self.dynamic.rules)
        record = self.summing.record if self.summing else Record(frozenset(), Ledger(), list)
        summed, in_each_state = {site.span for site in record.sites}, _by_span(record.ledger.rules)
        handed_over = [entry for entry in static.drawn.items() if not delayed.get(entry[0].span)]
        needed = {site.span: user.span for site, user in (*self.dynamic.drawn.items(), *handed_over)}
        for span, name in random_sites(self.source.body).items():
            is_draw, fates = not span.text.lstrip("( ").startswith(("observe", "factor")), []
            if rules := [rewrite.rule for rewrite in self.rewrites if span in rewrite.spans]:
                yield span, name, f"solved by {', '.join(dict.fromkeys(rules))}"
                continue
            if solved.get(span):
                fates.append(f"solved by {', '.join(sorted(solved[span]))}")
            if delayed.get(span):
                fates.append(f"delayed, by {', '.join(sorted(delayed[span]))}")
            if in_each_state.get(span):
                fates.append(f"solved in each state by {', '.join(sorted(in_each_state[span]))}")
            if span in summed:
                fates.append("summed out")
            elif span not in left:
                fates = fates or ["dropped: nothing needs it" if is_draw else "a constant, moved into the evidence"]
            elif self.is_exact:
                fates += ["reported from its distribution"] if is_draw else [] if fates else ["a factor of the sum"]
            elif not is_draw and self.summing and span not in random_sites(self.after.body):
                fates.append("a factor of the sum")
            elif not fates:
                fates.append(
                    f"{'sampled' if is_draw else 'weighs the particles'}: {self._why(span, is_draw, needed.get(span))}"
                )
            elif is_draw and span in needed:
                fates.append(f"then drawn, for {self._user(needed[span])}")
            yield span, name, "; ".join(fates)

    def _user(self, span: Span) -> str:
        return "the result" if span == self.source.body.span else f"{quoted(span)} on line {span.line}"

    def _why(self, span: Span, is_draw: bool, user: Span | None) -> str:
        if self.plan and self.plan.name == "none":
            return "no closed forms are used"
        if user and user != span:
            return f"{self._user(user)} needs its value"
        for code, reason in self.static.reasons.items() if self.static else ():
            if code is None or (
                reason and code.span.source == span.source and code.span.start <= span.start < code.span.end
            ):
                subject = "the query" if code is None else f"the code on line {code.span.line}"
                return f"{subject} stays as source, as {reason}"
        return "no rule applies, or none pays" if self.trials else "no rule applies"

    def _outcome(self) -> Iterator[str]:
        if self.static and self.static.query.log_evidence != self.source.log_evidence:
            moved = self.static.query.log_evidence - self.source.log_evidence
            yield f"The compiler moved a log evidence of {moved:.6g} out of the program."
        if self.summing or self.why_unsummed:
            yield self.summing.text() if self.summing else f"No finite variable is summed out, as {self.why_unsummed}."
        if self.is_exact:
            if not self.summing:
                yield "The program is fully solved: its answer is exact, and needs no particles."
        elif self.plan is None:
            yield "Give the query's data to see how it would be run."
        else:
            if self.trials:
                best = max(trial.rate for trial in self.trials) or 1
                rows = [
                    [
                        each.plan.name,
                        each.method,
                        each.engine,
                        f"{each.share:.3g}",
                        f"{each.work:.3g}",
                        f"{each.rate / best:.2g}",
                    ]
                    for each in self.trials
                ]
                yield aligned(
                    [["plan", "method", "engine", "ESS a particle", "work a particle", "merit"], *rows], numeric_from=3
                )
            kernel = _engine_text(self.plan.engines)
            yield f"The plan is {self.plan.name}. {kernel}\nIf it must be tempered, {self.moves}."
            yield aligned(
                [["a run takes these steps", "if"], *([step.name, step.when] for step in STEPS)], numeric_from=2
            )


def explained(query: ir.Query, planner: Planner, opt: str, is_static: bool, particles: int | None) -> Explanation:
    optimiser = planner.optimiser
    is_exact = is_static and optimiser.exact is not None and optimiser.exact.exact
    summation = planner.summation if is_static and not is_exact else None
    if summation and (closed := summation.closed):
        summing = Summing(closed.graph, closed.circuit, closed.record, None, closed.is_enumerated)
        return Explanation(query, optimiser.optimised, Ledger(), None, (), True, summing)
    if is_exact or query.params:
        return Explanation(query, optimiser.optimised if is_static else None, Ledger(), None, (), is_exact)
    plan, trials = planner.choose(opt, "auto", "auto", particles, usable_cores())
    found = Explanation(
        query, optimiser.optimised if plan.is_static else None, plan.engines.ledger, plan, trials, False
    )
    smoothest = planner.smoothest(opt, "auto") or planner.plainest(opt)
    if isinstance(smooth := smoothest.engines.smooth, str):
        found.moves = f"the moves are on traces, as {smooth}"
    else:
        size = counted(smooth.dimensions, "dimension")
        found.moves = f"the moves are Hamiltonian, in about {size}, on the plan {smoothest.name}"
    if summed := plan.summed:
        found.summing = Summing(summed.outline, Circuit(summed.outline, []), summed.record, summed.query)
    elif summation and summation.has_finite_draws:
        found.why_unsummed = "another plan is better" if planner.summed else summation.reason
    return found


def _engine_text(engines: Engines) -> str:
    if not isinstance(engines.traced, str):
        averaged = " That averages over the coins which only weights depend on." * engines.traced.has_averaged
        return f"It can run as a native kernel.{averaged}"
    lead, kernel = f"It cannot be a vector kernel: {engines.traced}.\n", engines.scalar
    if isinstance(kernel, str):
        return f"{lead}Nor can it be a scalar kernel: {kernel}. So it runs on the interpreter."
    calls = [f"{name} on line {site.span.line}" for name, site in kernel.left_to_host]
    left = f" It leaves these to the interpreter, which is slow: {listed(calls)}." if calls else ""
    return f"{lead}It can run as a scalar kernel, one particle at a time.{left}"
