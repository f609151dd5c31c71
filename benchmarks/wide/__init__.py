"""Models that nothing was tuned to, at three sizes, each beside its best rival."""


def main() -> None:
    from benchmarks.wide.command import run  # not above, or every rival's process would import ppc

    run([])
