"""A worker process: it reads jobs from its standard input, and writes replies. It ends as soon as its parent does."""

import gc
import os
import pickle
import sys
from queue import SimpleQueue
from threading import Thread
from typing import BinaryIO

from ppc.runtime.jobs import Flag


def _read(source: BinaryIO, messages: SimpleQueue[tuple[bool, bytes]]) -> None:
    try:
        while True:
            messages.put(pickle.load(source))
    finally:
        os._exit(0)


def _write(sink: BinaryIO, replies: SimpleQueue[bytes]) -> None:
    try:
        while True:
            pickle.dump(replies.get(), sink)
            sink.flush()
    finally:
        os._exit(0)


def main() -> None:
    """With a thread at each pipe, neither a full pipe nor a long job holds anything up."""
    messages, replies = SimpleQueue[tuple[bool, bytes]](), SimpleQueue[bytes]()
    Thread(target=_read, args=(os.fdopen(os.dup(0), "rb"), messages), daemon=True).start()
    Thread(target=_write, args=(os.fdopen(os.dup(1), "wb"), replies), daemon=True).start()
    sys.stdout = sys.stderr
    gc.set_threshold(50_000, 20, 100)  # as the program does
    from ppc.parallel.messages import Resident

    while True:
        is_recipe, message = messages.get()
        if is_recipe:
            resident = Resident(message)
        else:
            replies.put(resident.reply(message, Flag(0)))


if __name__ == "__main__":
    main()
