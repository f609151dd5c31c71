"""What happened at each `sample` and `observe` of a program, for the planner and for explanations."""

from collections import defaultdict
from dataclasses import dataclass, field

from ppc.grammar import ir


@dataclass
class Ledger:
    delayed: dict[ir.Node, str] = field(default_factory=dict)  # sites that made an undrawn variable, and its family
    drawn: dict[ir.Node, ir.Node] = field(default_factory=dict)  # those whose variable was drawn, and by what code
    rules: defaultdict[ir.Node, set[str]] = field(default_factory=lambda: defaultdict(set))
    links: dict[tuple[ir.Node, ir.Node], None] = field(default_factory=dict)  # a variable's site, and its child's
    observed: set[ir.Node] = field(default_factory=set)  # sites whose distribution was updated by a value
    absorbed: int = 0  # observations that updated a distribution

    def groups(self) -> list[frozenset[ir.Node]]:
        """The delayed sites that rules join, directly or not. A group that meets no observation gains nothing."""
        members: dict[ir.Node, set[ir.Node]] = {}
        for parent, child in self.links:
            joined = members.get(parent, {parent}) | members.get(child, {child})
            members.update(dict.fromkeys(joined, joined))
        return list(
            dict.fromkeys(
                frozenset(members[site] & self.delayed.keys()) for site in self.delayed if site in self.observed
            )
        )
