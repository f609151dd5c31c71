"""Writing files so that nothing is lost."""

import os
from contextlib import suppress
from pathlib import Path


def write_atomically(file: Path, content: bytes) -> None:
    if file.exists() and not file.is_file():  # a device or a pipe must not be replaced
        file.write_bytes(content)
        return
    file = file.resolve()
    draft = file.with_name(f".{file.name}.{os.urandom(6).hex()}")
    try:
        draft.write_bytes(content)
        with suppress(FileNotFoundError):
            draft.chmod(file.stat().st_mode)
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
