"""The measurements as Markdown tables."""

from statistics import geometric_mean

from benchmarks.timing import table

_TITLES = {"warm": "Warm, through Python", "whole": "The whole process, empty cache"}
_STAGES = ["read", "compile", "code generation", "run", "summary"]


def ratio(found: dict, kind: str) -> float | None:
    """How many times faster ppc is. A time over the limit counts as the limit, so its ratio is only a bound."""
    ours, theirs = found["ppc"], found["rival"]
    if kind not in theirs or "error" in ours:
        return None
    is_by_ess = found["job"] in ("posterior", "importance") and ours.get(
        "ess"
    )  # closed forms change a particle's worth
    worth = ours["ess"] / theirs["ess"] if is_by_ess else 1
    return worth * theirs[kind] / ours.get(kind, found["limit"])


def _seconds(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"


def cell(found: dict, kind: str) -> str:
    ours, gain = found["ppc"], ratio(found, kind)
    if "error" in ours:
        return "failed"
    time = (_seconds(ours[kind]) if kind in ours else f"over {found['limit']} s") + "*" * bool(ours.get("warnings"))
    return time if gain is None else f"{time}, {'' if kind in ours else '<'}{float(f'{gain:.2g}'):g}x"


def show(results: list[dict]) -> None:
    by_name: dict[str, list[dict]] = {}
    for found in results:
        by_name.setdefault(found["name"], []).append(found)
    scales = [each["scale"] for each in next(iter(by_name.values()))]
    print("A cell has ppc's time, and how many times faster than the rival that is. For samplers other than SMC, the")
    print("ratio is of effective samples a second. WebPPL has one thread. A `*` marks an unreliable answer.\n")
    for kind, title in _TITLES.items():
        rows = [[title, "size", "rival", *(f"size x{scale}" for scale in scales)]]
        for name, sizes in by_name.items():
            size = f"{sizes[0]['size'] // scales[0]:,} {sizes[0]['unit']}"
            rows.append([f"`{name}`", size, sizes[0]["rival"]["name"], *(cell(each, kind) for each in sizes)])
        gains = [list(filter(None, (ratio(each, kind) for each in results if each["scale"] == at))) for at in scales]
        if all(gains):
            bounds = ["<" * any(kind not in each["ppc"] for each in results if each["scale"] == at) for at in scales]
            means = (f"{bound}{geometric_mean(each):.2g}x" for bound, each in zip(bounds, gains, strict=True))
            rows.append(["geometric mean", "", "", *means])
            slower = (f"{sum(gain < 1 for gain in each)} of {len(each)}" for each in gains)
            rows.append(["slower than the rival", "", "", *slower])
        table(*rows)
    rows = [
        [f"Stages in ms, at sizes {' / '.join(map(str, scales))}", "method", *_STAGES, "the CLI's start and output"]
    ]
    for name, sizes in by_name.items():
        sides = [each["ppc"] for each in sizes]
        ways = dict.fromkeys(f"{each['method']}, {each['engine']}" for each in sides if "method" in each)
        columns = [[each.get("stages", {}).get(stage) for each in sides] for stage in _STAGES]
        columns.append(
            [each["whole"] - sum(each["whole stages"].values()) if "whole stages" in each else None for each in sides]
        )
        cells = (" / ".join("-" if each is None else f"{each * 1e3:,.0f}" for each in column) for column in columns)
        rows.append([f"`{name}`", " / ".join(ways) or sizes[0]["job"], *cells])
    print("Code generation is what the first run takes beyond its compilation and a warm run, so it includes the")
    print("choice of a plan. The summary's share of a warm run is estimated from samples of the stack.\n")
    table(*rows)


def faults(found: dict) -> list[str]:
    texts = [found["disagreement"], found["ppc"].get("error"), found["rival"].get("error")]
    return [f"{found['name']} x{found['scale']}: {text}" for text in texts if text]
