"""A batch in which a fault can stop only the particles that meet it."""

from collections.abc import Sequence

import numpy as np

from ppc.grammar.errors import Error
from ppc.runtime.batch import Batch
from ppc.runtime.delayed.machine import Delays
from ppc.runtime.evaluator import Context, NoLiveParticles
from ppc.runtime.islands import Layout
from ppc.runtime.ops import Complaint, Num
from ppc.runtime.population import Array, Column, Indices


class RejectingColumn(Column):
    __slots__ = ()
    batch: "Rejecting"

    def require(self, complaint: Complaint, values: Sequence[Num]) -> None:
        machine = self.batch
        if not machine.is_forgiving:
            return super().require(complaint, values)
        holds = self.over(machine.place)
        if not holds.all():
            machine.reject(~holds)
            machine.narrow(holds)


class Rejecting(Batch):
    """While it `is_forgiving`, a particle that meets a fault is marked, and loses its weight. It never resamples."""

    column_type = RejectingColumn
    is_forgiving = True

    def __init__(self, context: Context, layout: Layout, generator: np.random.Generator, delays: Delays) -> None:
        super().__init__(context, layout, generator, delays)
        self.is_faulty = np.zeros(layout.size, bool)

    @property
    def walkers(self) -> Indices:
        """The member of the batch that each running particle stands for."""
        return self.place.ids

    def consider_resampling(self) -> None:
        pass

    def fail(self, error: Error) -> None:
        if not self.is_forgiving:
            raise error
        self.reject(slice(None))

    def reject(self, among_the_running: Array | slice) -> None:
        self.is_faulty[self.walkers[among_the_running]] = True
        self.log_weights[self.place.ids[among_the_running]] = -np.inf

    def narrow(self, stays: Array) -> None:
        if not stays.any():
            raise NoLiveParticles
        if not stays.all():
            self.place = self.place.subset(stays.nonzero()[0])
