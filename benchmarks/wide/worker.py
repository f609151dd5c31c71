"""One side of one measurement, in its own process, in the folder that holds data.json. It prints lines of JSON.

python -m benchmarks.wide.worker LIMIT PARTICLES ppc MODEL JOB
python -m benchmarks.wide.worker LIMIT PARTICLES RIVALS_MODULE FUNCTION
"""

import json
import signal
import sys
import threading
import time
from importlib import import_module
from pathlib import Path

import numpy as np

from benchmarks.wide.rivals.summaries import THREADS

_REPEATS, _ENOUGH_SECONDS = 6, 1.0
_PATIENCE = 3  # a rival gets this many limits, since without its time there is no ratio
_SUMMARY_FILES = ("/summary.py", "/tallies.py", "/posterior.py", "/reporting.py", "/estimates.py", "/report.py")
_WAITING_FILES = ("/threading.py", "/futures/thread.py")


def _say(**facts):
    print(json.dumps(facts), flush=True)


def _data():
    given = json.loads(Path("data.json").read_text())
    return {key: np.array(each) if type(each) is list and key != "rows" else each for key, each in given.items()}


def _timed(job, limit):
    """The alarm ends the process, which has by then said what it knows."""
    signal.alarm(limit)
    began = time.perf_counter()
    answer = job()
    seconds = time.perf_counter() - began
    signal.alarm(0)
    return seconds, answer


def _fastest(job, limit, enough=_ENOUGH_SECONDS):
    runs = []
    while len(runs) < _REPEATS and sum(seconds for seconds, _ in runs) < enough:
        runs.append(_timed(job, limit))
    return min(runs, key=lambda run: run[0])


def _summary_share(job, limit):
    """The share of the working threads' stacks that are in the files that summarise, looked at every millisecond."""
    looks, done = [], threading.Event()

    def watch():
        while not done.wait(0.001):
            for frame in sys._current_frames().values():
                files = []
                while frame:
                    files.append(frame.f_code.co_filename)
                    frame = frame.f_back
                if files[0] != __file__ and not files[0].endswith(_WAITING_FILES):
                    looks.append(any(file.endswith(_SUMMARY_FILES) for file in files))

    sys.setswitchinterval(1e-4)
    threading.Thread(target=watch, daemon=True).start()
    _fastest(job, limit, 0.2)
    done.set()
    return sum(looks) / max(1, len(looks))


def _ours(limit, particles, file, job):
    import ppc

    load, data = ppc.load, _data()
    read, model = _timed(lambda: load(file, data="data.json" if data else None), limit)
    options = {"method": job, "particles": particles} if particles else {}

    def answer(model):
        try:
            return model.fit() if job == "fit" else model.run(seed=1, threads=THREADS, **options)
        except ppc.Unreliable as unreliable:
            return unreliable.result

    def again():
        """A model remembers a closed form, so it gets its data anew, as the rival does."""
        return answer(model.with_data(data) if job in ("exact", "fit") else model)

    first, result = _timed(lambda: answer(model), limit)
    if job == "fit":
        fitted = np.hstack([result.values[name] for name in sorted(result.values)]).tolist()
        _say(answer={"fitted": fitted, "log_evidence": result.log_evidence, "warnings": result.warnings})
    else:
        _say(answer=json.loads(result.to_json()))
    warm, later = _fastest(again, limit)
    _say(warm=warm)
    compiling, running = (0, warm) if job == "fit" else (result.seconds["compile"], later.seconds["run"])
    summary = min(running, warm * _summary_share(again, limit)) if warm < limit / 4 else None
    stages = [read, compiling, max(0, first - compiling - running), running - (summary or 0), summary]
    _say(stages=dict(zip(["read", "compile", "code generation", "run", "summary"], stages, strict=True)))


def _theirs(limit, particles, module, function):
    job = getattr(import_module(f"benchmarks.wide.rivals.{module}"), function)(_data(), particles)
    _say(answer=_timed(job, limit)[1])
    _say(answered_at=time.time())
    warm, _ = _fastest(job, limit)
    _say(warm=warm)
    if module == "exact_models":  # a second BLAS thread helps some sizes and hurts others
        from threadpoolctl import threadpool_limits

        with threadpool_limits(THREADS):
            _say(warm=min(warm, _fastest(job, limit, 0.2)[0]))


if __name__ == "__main__":
    limit, particles, side, *rest = sys.argv[1:]
    if side == "ppc":
        _ours(int(limit), int(particles), *rest)
    else:
        _theirs(_PATIENCE * int(limit), int(particles), side, *rest)
