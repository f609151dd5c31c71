"""A lowered module, compiled and loaded."""

import ctypes
import math

import numpy as np

from ppc.compiler.llvm import jit
from ppc.compiler.llvm.services import symbols_for
from ppc.compiler.native.module import Frame, Module
from ppc.compiler.tracing.terms import Term
from ppc.grammar.errors import Error
from ppc.grammar.values import Value
from ppc.runtime import shapes
from ppc.runtime.ops import Kind
from ppc.runtime.population import Array
from ppc.runtime.values import locate


class Code:
    """`run` takes the fields of a `Frame`, as integers, and gives the kernel's status."""

    def __init__(self, module: Module, processor: jit.Processor, effort: jit.Effort) -> None:
        self._faults = module.faults
        symbols = {**module.symbols, **symbols_for(module.text, processor)}
        self._library = jit.Library(module.text, symbols, processor, effort)
        signature = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * len(Frame._fields))
        self.address = self._library.address("kernel")
        self.run = signature(self.address)
        places = np.array([(table.ctypes.data, len(table)) for table in module.tables], np.int64).ravel()
        constants = np.array(module.constants[::-1], float).view(np.int64)
        self.tables = np.concatenate([constants, places, [0]])[len(constants) :]
        self._report_size = 2 + max((len(quoted) for _, quoted in module.faults), default=0)

    def new_report(self) -> Array:
        return np.zeros(self._report_size)

    def fault(self, status: int, report: Array) -> Exception:
        check, leaves = self._faults[status - 1]
        quoted = {leaf.number: value for leaf, value in zip(leaves, report[2:].tolist(), strict=False)}

        def known(leaf: Term) -> Value:
            value = quoted[leaf.number]
            if leaf.kind is Kind.BOOL:
                return bool(value)
            return int(value) if leaf.kind is Kind.INT and math.isfinite(value) else value

        fault = check.complaint(*[shapes.map_leaves(value, known) for value in check.values])
        return locate(fault, check.site) if isinstance(fault, Error) else fault
