"""Remakes the statements of a trace, so that a pass can change a term for all that use it.

The root stays, with those of its terms that no change reaches. Each loop is new, and the old ones are left as they are.
"""

from collections.abc import Sequence
from dataclasses import replace

from ppc.compiler.tracing.liveness import Liveness
from ppc.compiler.tracing.rewriting import new_carried, rebuilt, start_counting, substituted
from ppc.compiler.tracing.terms import Add, Check, LoopCarried, Read, Scope, Statement, Store, Term, Weigh, as_kind
from ppc.runtime import shapes
from ppc.runtime.ops import Num


class Copier:
    """For a trace that draws nothing, and has no gradient yet. What nothing needs is left out."""

    def __init__(self, root: Scope, outputs: Sequence[Num]) -> None:
        self.root, self.outputs = root, outputs
        self.live = Liveness(root, outputs)
        self.copies: dict[int, Num] = {}
        self._scopes = {root: root}
        self._columns: dict[int, LoopCarried] = {}

    def run(self) -> list[Num]:
        """Replace the root's statements, and give the copies of the outputs."""
        statements, self.root.statements = self.root.statements, []
        self.statements(statements, self.root)
        return list(map(self.of, self.outputs))

    def of(self, number: Num) -> Num:
        return substituted(number, self.copies, self.stand_in, self.remade)

    def stand_in(self, term: Term) -> Num:
        """What takes a term's place, or None if it is to be remade from its operands."""
        return as_kind(term.kind, 0) if isinstance(term, LoopCarried) else None  # its loop never runs

    def remade(self, term: Term, args: Sequence[Num]) -> Num:
        if isinstance(term, Read):
            return self.read(term, args[0], args[1:])
        return rebuilt(term, args)

    def read(self, old: Read, index: Num, after: Sequence[Num]) -> Num:
        column = self.column(old.op)
        if not any(isinstance(each, Term) for each in (index, *after)):
            return Read(self.root, old.kind, column, [index, *after], old.bounds)
        return Read.of(old.kind, column, [index, *after], old.bounds)

    def scope(self, old: Scope) -> Scope:
        if old not in self._scopes:
            assert old.parent
            self._scopes[old] = Scope(old.stage, self.scope(old.parent), site=old.site, is_bounded=old.is_bounded)
        return self._scopes[old]

    def column(self, old: LoopCarried) -> LoopCarried:
        if old.number not in self._columns:
            self._columns[old.number] = LoopCarried.starting(self.scope(old.scope), as_kind(old.kind, 0), old.kind)
        return self._columns[old.number]

    def statements(self, statements: Sequence[Statement], scope: Scope) -> None:
        for old in statements:
            if isinstance(old, Store) and old.column.number not in self.live.columns:
                continue
            guard = self.of(old.operands[0])
            if guard is False:
                continue
            if isinstance(old, Scope):
                self.loop(old, guard)
            else:
                copy = self.statement(old, guard)  # which may put others before it
                scope.statements.append(copy)

    def statement(self, old: Statement, guard: Num) -> Statement:
        match old:
            case Weigh():
                return replace(old, guard=guard, log_weight=self.of(old.log_weight))
            case Check():
                return replace(old, guard=guard, values=[shapes.map_leaves(each, self.of) for each in old.values])
            case Store():
                return Store(guard, self.column(old.column), self.of(old.index), self.of(old.value))
            case Add(target=None):
                return Add(guard, None, self.of(old.index), self.of(old.value))
        raise AssertionError(f"a {type(old).__name__} cannot be copied")

    def loop(self, old: Scope, guard: Num) -> None:
        loop = self.scope(old)
        loop.guard = guard
        if old.index is not None:
            self.copies[old.index.number] = start_counting(loop, old.iterations)
        pairs = self.carry([each for each in self.live.carried_values(old) if each is not old.index])
        self.statements(old.statements, loop)
        loop.again = self.of(old.again)
        for term in self.live.exports[old].values():
            self.of(term)
        self.close(loop, pairs, has_exports=bool(self.live.exports[old]))

    def carry(self, carried_values: Sequence[LoopCarried]) -> list[tuple[LoopCarried, LoopCarried]]:
        """Each with its copy."""
        pairs = [(old, new_carried(self.scope(old.scope), self.of(old.initial), old.kind)) for old in carried_values]
        for old, new in pairs:
            new.bounds, self.copies[old.number] = old.bounds, new
        return pairs

    def close(self, loop: Scope, pairs: Sequence[tuple[LoopCarried, LoopCarried]], *, has_exports: bool) -> None:
        for old, new in pairs:
            new.next = self.of(old.next)
        loop.is_open = False
        if loop.statements or has_exports or not loop.iterations:
            assert loop.parent
            loop.parent.statements.append(loop)
