"""The work of a replay that its steps and columns do not show, such as that of inverting a tail."""

from dataclasses import dataclass
from types import MappingProxyType

from ppc.runtime import ops

PER_CHOICE, PER_FUNCTION, PER_MERGE, PER_DELAYED_OBSERVE = 110_000, 40_000, 55_000, 70_000
_PER_ENTRY = MappingProxyType({
    **dict.fromkeys(["gammaincinv", "gammainccinv", "betaincinv", "stdtrit"], 1_000),
    **dict.fromkeys(["gammainc", "gammaincc", "betainc", "stdtr"], 200),
    **dict.fromkeys([op.name for op in (ops.lgamma, ops.digamma, ops.erf, ops.power, *ops.C_FUNCTIONS)], 20),
    **dict.fromkeys(["ndtr", "ndtri"], 30),
})  # fmt: skip


@dataclass
class Meter:
    """Nominal nanoseconds beyond those of plain arithmetic."""

    fixed: float = 0.0
    growing: float = 0.0  # with the number of walkers

    def count(self, op: ops.Op, entries: int) -> None:
        self.growing += entries * _PER_ENTRY.get(op.name, 0)
