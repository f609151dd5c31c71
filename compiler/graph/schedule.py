"""Puts statements in an order that can run, and fuses those that can share a loop or a branch."""

from collections.abc import Sequence
from dataclasses import dataclass

from ppc.compiler.graph.integers import linear
from ppc.compiler.graph.model import Guard, Opaque, Plate, Statement, indices_in, renamed
from ppc.compiler.graph.terms import Draw, Term, Variable, draws_in
from ppc.runtime.stages import Unsupported


@dataclass
class Block:
    """Statements that share the next level of their contexts."""

    head: Plate | Guard
    statements: list[Statement]

    @property
    def variables(self) -> list[Variable]:
        return [statement.defined for statement in self.statements if statement.defined]

    def other_iterations(self, statements: Sequence[Statement], depth: int) -> list[Draw]:
        """The draws of this loop that the statements use from another of its iterations."""
        if isinstance(self.head, Guard):
            return []
        own = indices_in(self.statements[0].context[: depth + 1])
        draws = draws_in(*(term for statement in statements for term in statement.terms))
        return [
            draw
            for draw in draws
            if draw.variable in self.variables
            and draw.args[: len(own) - 1] == own[:-1]
            and draw.args[: len(own)] != own
        ]


def scheduled(statements: Sequence[Statement], depth: int = 0) -> list[Statement | Block]:
    """They share `depth` levels of context. Their order is kept as far as their dependences and fusion allow."""
    waiting = _components(statements, depth)
    order: list[Statement | Block] = []
    done = 0
    while waiting:
        ready = [unit for unit in waiting if not unit.needs & ~done]
        ready = [unit for at, unit in enumerate(ready) if not any(_may_rule_out(each, unit) for each in ready[:at])]
        block = order[-1] if order and isinstance(order[-1], Block) else None
        fused = ((unit, _fused(block, unit.statements, depth)) for unit in ready if block)
        first = next((unit for unit in ready if not _is_early(unit, ready, waiting, depth)), ready[0])
        unit, joining = next(((unit, found) for unit, found in fused if found), (first, None))
        if block and joining:
            block.statements += joining
        elif len(unit.statements[0].context) > depth:
            order.append(Block(unit.statements[0].context[depth], list(unit.statements)))
        else:
            order += unit.statements
        waiting.remove(unit)
        done |= unit.members
    return order


@dataclass(eq=False)
class _Component:
    """Statements that depend on one another, as those of a scan do. The sets are bits, one for each statement."""

    statements: Sequence[Statement]
    members: int
    needs: int


def _may_rule_out(earlier: _Component, later: _Component) -> bool:
    """A weight may stop the runs in which later code on the same variables would fail."""
    weights = [term for statement in earlier.statements if statement.may_weigh for term in statement.terms]
    used = frozenset().union(*(statement.free for statement in later.statements))
    return any(not term.variables.isdisjoint(used) for term in weights)


def _is_early(unit: _Component, ready: Sequence[_Component], waiting: Sequence[_Component], depth: int) -> bool:
    """Whether a user that could share its loop would still have to wait for something else."""

    def size(component: _Component) -> Term | None:
        head = component.statements[0].context[depth : depth + 1]
        return head[0].size if head and isinstance(head[0], Plate) else None

    if size(unit) is None:
        return False
    others = sum(other.members for other in ready if size(other) != size(unit))
    return any(user.needs & unit.members and user.needs & others and size(user) == size(unit) for user in waiting)


def _components(statements: Sequence[Statement], depth: int) -> list[_Component]:
    outer = indices_in(statements[0].context[:depth]) if statements else ()
    bits = {statement.defined: 1 << at for at, statement in enumerate(statements) if statement.defined}
    reach, last_opaque = [], 0
    for at, statement in enumerate(statements):
        used = {draw.variable for draw in draws_in(*statement.terms) if draw.args[: len(outer)] == outer}
        reach.append(sum(bits.get(variable, 0) for variable in used))
        if isinstance(statement, Opaque):
            reach[at], last_opaque = reach[at] | last_opaque, 1 << at
    for via in range(len(statements)):  # Warshall's transitive closure
        reach = [each | reach[via] if each >> via & 1 else each for each in reach]
    components, placed = [], 0
    for at, statement in enumerate(statements):
        cycle = [other for other in range(at, len(statements)) if reach[at] >> other & 1 and reach[other] >> at & 1]
        if placed >> at & 1:
            continue
        heads = {statements[other].context[depth : depth + 1] for other in cycle}
        if len(heads) > 1 or () in heads:
            raise Unsupported("its variables depend on one another")
        members = sum(1 << other for other in cycle or [at])
        components.append(
            _Component([statements[other] for other in cycle] or [statement], members, reach[at] & ~members)
        )
        placed |= members
    return components


def _fused(block: Block, statements: Sequence[Statement], depth: int) -> list[Statement] | None:
    """The statements as they would be in the block, if they can join it."""
    head = statements[0].context[depth] if len(statements[0].context) > depth else None
    if not (isinstance(head, Plate) and isinstance(block.head, Plate)):
        return list(statements) if isinstance(head, Guard) and head == block.head else None
    if head.size != block.head.size:
        return None
    index, at = block.head.iteration, len(indices_in(statements[0].context[:depth]))
    moved = [renamed(statement, head.iteration, index) for statement in statements]
    is_scan = bool(block.other_iterations(block.statements, depth))
    own = indices_in(block.statements[0].context[:depth])
    for draw in draws_in(*(term for statement in moved for term in statement.terms)):
        if draw.variable in block.variables and draw.args[:at] == own:
            lag = linear(index) - linear(draw.args[at])
            if lag.atoms or lag.constant < 0 or (lag.constant and not is_scan):
                return None
    return moved
