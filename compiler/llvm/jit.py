"""Compiles LLVM assembly for a processor, keeps the object code in the user's cache folder, and loads it."""

import hashlib
import os
import stat
import sys
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import NamedTuple

import llvmlite
import llvmlite.binding as llvm

from ppc.runtime.files import is_private, make_private_folder, write_atomically

_DIGEST_BYTES = 32
_MAX_CACHED_FILES = 2000
_MAX_TUNED_LINES = 15_000  # allocating registers well takes far more than linear time


class Effort(IntEnum):
    """How hard LLVM tries. Each step takes a few times longer, and gives faster code with the same results."""

    NONE = 0
    BRIEF = 1
    FULL = 2


class Processor(NamedTuple):
    name: str
    features: str
    lanes: int


@cache
def host() -> Processor:
    """Its vectors fill two registers, so that one's latency hides behind the other."""
    features = llvm.get_host_cpu_features().flatten()
    return Processor(
        llvm.get_host_cpu_name(), features, 16 if "+avx512f" in features else 8 if "+avx2" in features else 4
    )


def cache_folder() -> Path:
    if chosen := os.environ.get("PPC_CACHE_DIR"):
        return Path(chosen)
    usual = {"darwin": "~/Library/Caches", "win32": "~/AppData/Local"}.get(sys.platform, "~/.cache")
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser(usual), "ppc")


class Library:
    """A module in memory. Its code lives as long as this does."""

    def __init__(
        self, text: str, symbols: Mapping[str, int], processor: Processor, effort: Effort = Effort.FULL
    ) -> None:
        effort = min(effort, Effort.BRIEF) if text.count("\n") > _MAX_TUNED_LINES else effort
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        for name, address in symbols.items():
            llvm.add_symbol(name, address)
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine(processor))
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(_object_code(text, processor, effort)))
        self._engine.finalize_object()

    def address(self, name: str) -> int:
        return int(self._engine.get_function_address(name))


def _machine(processor: Processor, effort: Effort = Effort.FULL) -> llvm.TargetMachine:
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(processor.name, processor.features, opt=2 * (effort is Effort.FULL), jit=True)


def _object_code(text: str, processor: Processor, effort: Effort) -> bytes:
    """A cached file starts with a digest of its key and code, so a damaged one is never run."""
    key = hashlib.sha256(
        f"{llvmlite.__version__} {llvm.get_process_triple()} {processor} {effort.name} {text}".encode()
    )
    file = cache_folder() / f"{key.hexdigest()[:40]}.kernel"
    with suppress(OSError):
        stored = _stored(file)
        if hashlib.sha256(key.digest() + stored[_DIGEST_BYTES:]).digest() == stored[:_DIGEST_BYTES]:
            return stored[_DIGEST_BYTES:]
    pool = ThreadPoolExecutor(1)  # so that the main thread can hear Ctrl-C
    job = pool.submit(_compile, text, processor, effort)
    pool.shutdown(wait=False)
    code = job.result()
    with suppress(OSError):
        make_private_folder(file.parent)
        file.unlink(missing_ok=True)  # or its permissions would be kept
        write_atomically(file, hashlib.sha256(key.digest() + code).digest() + code, 0o600)
        _evict(file.parent)
    return code


def _stored(file: Path) -> bytes:
    """Nothing, if another user could have written it: anyone can work out a digest, and this is machine code."""
    make_private_folder(file.parent)
    status = file.lstat()
    return file.read_bytes() if stat.S_ISREG(status.st_mode) and is_private(status) else b""


def _evict(folder: Path) -> None:
    files = list(folder.glob("*.kernel"))
    if len(files) > _MAX_CACHED_FILES:
        for old in sorted(files, key=lambda file: file.stat().st_mtime)[: len(files) // 2]:
            old.unlink()


def _compile(text: str, processor: Processor, effort: Effort) -> bytes:
    machine, context = _machine(processor, effort), llvm.create_context()
    module = llvm.parse_assembly(text, context)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    options = llvm.create_pipeline_tuning_options(speed_level=1)
    options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
    builder = llvm.create_pass_builder(machine, options)
    passes = builder.getModulePassManager() if effort else llvm.create_new_module_pass_manager()
    if not effort:
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
    passes.run(module, builder)
    code = bytes(machine.emit_object(module))
    module.close()
    return code
