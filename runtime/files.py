"""Writing files so that nothing is lost, and keeping them from other users."""

import os
import stat
from functools import partial
from pathlib import Path

_HAS_OWNERS = os.name == "posix"
_ROOT = 0
_OTHERS_WRITE = stat.S_IWGRP | stat.S_IWOTH


def write_atomically(file: Path, content: bytes, mode: int = 0o666) -> None:
    """A new file has `mode`, less the umask, and an old one keeps its own."""
    if is_stream(file):
        file.write_bytes(content)
        return
    file = file.resolve()
    old_mode = stat.S_IMODE(file.stat().st_mode) if file.exists() else None
    draft = file.with_name(f".{file.name}.{os.urandom(6).hex()}")
    try:
        with open(draft, "xb", opener=partial(os.open, mode=mode if old_mode is None else old_mode)) as stream:
            stream.write(content)
        if old_mode is not None:
            draft.chmod(old_mode)
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


def is_stream(file: Path) -> bool:
    """A device or a pipe must be written to, and not replaced."""
    return file.exists() and not file.is_file()


def is_read_only(file: Path) -> bool:
    """Root may write to anything, so the bits are asked too."""
    return file.exists() and not (file.stat().st_mode & 0o222 and os.access(file, os.W_OK))


def is_private(status: os.stat_result) -> bool:
    """Whether this user owns the file or folder, and nobody else can write to it."""
    return not _HAS_OWNERS or (status.st_uid == os.geteuid() and not status.st_mode & _OTHERS_WRITE)


def make_private_folder(folder: Path) -> None:
    """Raises `PermissionError` if another user could write to it, or put another in its place."""
    for each in [*reversed(folder.parents), folder]:
        if not each.exists():
            each.mkdir(0o700, exist_ok=True)
    if not is_private(folder.stat()) or (_HAS_OWNERS and _can_be_replaced(folder.absolute())):
        raise PermissionError(f"another user can change {folder}")


def _can_be_replaced(path: Path) -> bool:
    """By another user than root, through any folder or link on the way to it."""
    for each in [path, *path.parents]:
        status = each.lstat()
        if status.st_uid not in (os.geteuid(), _ROOT):
            return True
        if stat.S_ISLNK(status.st_mode):
            if _can_be_replaced(each.parent / each.readlink()):
                return True
        elif status.st_mode & _OTHERS_WRITE and not status.st_mode & stat.S_ISVTX:  # in /tmp, only owners may rename
            return True
    return False
