"""A network with its evidence."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from os import PathLike

from ppc.grammar.errors import Error, Source
from ppc.inference.finite.methods import METHODS
from ppc.inference.request import Request
from ppc.inputs.data import Data
from ppc.inputs.records import Record
from ppc.inputs.tables import DataTable
from ppc.model import Model
from ppc.networks.bif import read_bif
from ppc.networks.cases import Cases
from ppc.networks.evidence import Evidence, Observations, gathered
from ppc.networks.printing import as_program
from ppc.networks.question import Question
from ppc.networks.uai import read_uai
from ppc.outputs.report import Fit, Result
from ppc.outputs.rows import Answers, one_by_one
from ppc.runtime.host import deep


class Network(Model):
    @deep
    def __init__(
        self,
        source: Source,
        kind: str,
        *,
        data: Sequence[Data] = (),
        observe: Observations = (),
        evidence: str | PathLike[str] | None = None,
    ) -> None:
        super().__init__()
        began = time.perf_counter()
        self._structure = read_uai(source) if kind == "uai" else read_bif(source)
        self._evidence, self.notes = gathered(self._structure, data, observe, evidence)
        self._seconds_to_read = time.perf_counter() - began

    def _rebind(self, data: Sequence[Data]) -> None:
        self._evidence, self.notes = gathered(self._structure, data, (), None, self._evidence)

    def _recipe(self) -> Callable[[], Model]:
        return partial(_restored, {name: each for name, each in vars(self).items() if name != "_lock"})

    def _varied(self, is_prior: bool, has_checks: bool) -> Model:
        if has_checks:
            raise Error("--checks is for programs; `ppc compile` prints this network as one")
        return _restored({**vars(self), "_evidence": {}})

    def _text(self, digits: int | None) -> str:
        return as_program(self._structure, self._evidence, digits)

    def _explain(self, particles: int | None, picture: str | None) -> tuple[str, str]:
        from ppc.networks.explanation import explained

        return explained(self._structure, self._evidence, picture)

    @property
    def _columns(self) -> Sequence[str]:
        return self._structure.names

    def _fit(self, table: DataTable | None, digits: int | None) -> Fit:
        from ppc.networks.learning import learned

        if table is None:
            raise Error("a network's tables are fitted to cases; give a CSV file with --rows")
        return learned(Cases(self._structure, self._evidence, table), self._evidence, digits)

    def _run(self, request: Request, only: Collection[str]) -> Result:
        return self._question(request, only, self._evidence).result()

    def _question(self, request: Request, only: Collection[str], evidence: Evidence) -> Question:
        if request.method not in METHODS:
            raise Error(f"the method {request.method} is for programs; a network takes {', '.join(METHODS)}")
        if request.engine == "interpreter":
            raise Error("the interpreter runs programs; `ppc compile` prints this network as one")
        wanted = list(dict.fromkeys(map(self._structure.variable, only)))
        return Question(self._structure, evidence, wanted, request, self._seconds_to_read)

    def _rows(self, table: DataTable, request: Request, only: Collection[str]) -> Answers:
        question, cases = self._question(request, only, self._evidence), Cases(self._structure, self._evidence, table)
        outcomes = {self._structure.names[each]: self._structure.states[each] for each in question.wanted}
        blocks = question.blocks(cases) if request.method in ("auto", "exact") else None

        def single(record: Record) -> Result:
            codes, faults = cases.codes([record])
            if faults:
                raise faults[0]
            return self._question(request, only, {**self._evidence, **cases.evidence(codes[0])}).result()

        parts = blocks or one_by_one(table, single)
        return Answers(table, parts, request, outcomes, is_exact=blocks is not None)


def _restored(attributes: Mapping[str, object]) -> Model:
    model = object.__new__(Network)
    Model.__init__(model)
    vars(model).update(attributes)
    return model
