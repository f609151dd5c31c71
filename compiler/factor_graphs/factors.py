"""A factor graph, and what a method finds out about it.

Variables are numbered from 0, and so are the states of each. Alike factors come in blocks, so that a
long chain costs no Python object for each step.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ppc.runtime.population import Array, Indices

Scopes = Indices  # a row of variables for each member of a block; a row may name one variable twice


class Factors(NamedTuple):
    """`tables` are logs. The first axis has an entry for each scope, or one that all share."""

    scopes: Scopes
    tables: Array


class Definitions(NamedTuple):
    """Each of `targets` is a function of its scope: `tables` give its state, and are laid out as for `Factors`."""

    targets: Indices
    scopes: Scopes
    tables: Indices


@dataclass(frozen=True)
class FactorGraph:
    """A target of `definitions` has a higher number than the variables that define it."""

    sizes: Indices
    factors: Sequence[Factors]
    definitions: Sequence[Definitions] = ()


@dataclass(frozen=True)
class Beliefs:
    """`marginals` has an array for each block of scopes asked about: by group, by scope, then by each variable's state.

    A sampler has several independent groups, whose `shares` of the evidence sum to 1. Other methods have one.
    If the evidence is impossible, its log is minus infinity and the marginals mean nothing. With a warning,
    minus infinity means only that no possible state was found.
    """

    method: str
    log_evidence: float
    marginals: Sequence[Array]
    shares: Array
    log_evidence_se: float = 0.0
    particles: int = 0
    is_exact: bool = True
    warnings: Sequence[str] = ()
