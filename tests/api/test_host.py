"""ppc leaves its host as it found it: the process's settings, the user's files and the terminal."""

import gc
import os
import pty
import re
import stat
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from click.testing import CliRunner
from threadpoolctl import threadpool_info, threadpool_limits

import ppc
from ppc.compiler.llvm import jit
from ppc.grammar.escaping import escaped
from ppc.runtime.host import room_to_evaluate, serial_blas
from ppc.shell.cli import cli

COIN = "(defquery q [] (observe (flip (param :p 0.5)) true) (observe (flip (param :p 0.5)) false) (sample (flip 0.5)))"
ESCAPE = "\x1b]0;title\x07\x9b"
NETWORK = f'network n {{}} variable "a{ESCAPE}" {{ type discrete [2] {{"y{ESCAPE}", n}}; }} probability ("a{ESCAPE}") {{ table 0.5, 0.5; }}'


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def command(*args, **options):
    """`color` stops click from hiding escape sequences, as it does when there is no terminal."""
    return CliRunner().invoke(cli, args, catch_exceptions=False, color=True, **options)


# The process.


def settings():
    blas = {each["filepath"]: each["num_threads"] for each in threadpool_info()}
    return sys.getrecursionlimit(), gc.get_threshold(), blas, list(warnings.filters)


@pytest.fixture
def usual():
    """Python's own settings, whatever the other tests have."""
    import scipy.linalg  # noqa: F401  # it has a BLAS of its own

    limit, threshold = sys.getrecursionlimit(), gc.get_threshold()
    sys.setrecursionlimit(1_000)
    gc.set_threshold(700, 10, 10)
    with ThreadPoolExecutor(1) as pool:  # a thread that sets a limit keeps others from doing so, until it ends
        limits = pool.submit(threadpool_limits, 2, "blas").result()
    yield
    with ThreadPoolExecutor(1) as pool:
        pool.submit(limits.restore_original_limits).result()
    sys.setrecursionlimit(limit)
    gc.set_threshold(*threshold)


@pytest.mark.parametrize("setting", [room_to_evaluate, serial_blas])
def test_a_setting_lasts_until_the_last_thread_leaves(setting, usual):
    before = settings()
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        first.submit(setting.__enter__).result()
        during = settings()
        second.submit(setting.__enter__).result()
        first.submit(setting.__exit__).result()
        assert settings() == during != before
        second.submit(setting.__exit__).result()
        assert settings() == before


def test_two_runs_that_overlap_and_raise(usual):
    text = "(defquery q [] (let [xs (repeatedly 16 #(sample (laplace 0 1)))] (observe (normal (sum xs) 1) 1) xs))"
    both_running, seen = threading.Barrier(2, timeout=60), []

    def interrupt(*_):
        both_running.wait()
        seen.append(set(settings()[2].values()))
        raise InterruptedError

    def work(_):
        with pytest.raises(InterruptedError):
            ppc.compile(text).run(seed=1, method="tempered", progress=interrupt)

    before = settings()[:3]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(work, range(2)))
    assert seen == [{1}, {1}] and settings()[:3] == before


def test_a_limit_that_the_host_sets_meanwhile_stays(usual):
    with room_to_evaluate:
        sys.setrecursionlimit(3_000)
    assert sys.getrecursionlimit() == 3_000


def test_late_work_has_room_but_the_host_does_not_keep_it(usual):
    nested = "(inc " * 450 + "(sample (normal x 1))" + ")" * 450
    before, model = settings()[:2], ppc.compile(f"(defquery q [x] {nested})")
    for row in model.rows([{"x": 1}, {"x": 2}], seed=1):
        assert row.result.draws(100)["result"].mean() == pytest.approx(449 + row.line, abs=2)
        assert settings()[:2] == before
    assert row.line >= 2


# The kernel cache.


@pytest.fixture
def compilations(tmp_path, monkeypatch):
    """Loads a small module from a cache, and says how often that compiled it."""
    compile_module = jit._compile

    def count(cache):
        calls = []
        monkeypatch.setenv("PPC_CACHE_DIR", str(tmp_path / cache))
        monkeypatch.setattr(jit, "_compile", lambda *args: calls.append(args) or compile_module(*args))
        assert jit.Library("define i64 @one() { ret i64 1 }", {}, jit.host()).address("one")
        return len(calls)

    return count


def test_the_cache_is_private_whatever_the_umask(compilations):
    before = os.umask(0)
    try:
        assert [compilations("a/b"), compilations("a/b")] == [1, 0]
    finally:
        os.umask(before)
    assert [stat.S_IMODE(each.stat().st_mode) for each in sorted(Path().rglob("*"))] == [0o700, 0o700, 0o600]


@pytest.mark.parametrize("change", [0o020, 0o002, "owner"])
@pytest.mark.parametrize("pattern", ["real", "real/cache", "real/cache/*", "links"])
def test_a_cache_that_others_can_change_is_not_used(compilations, pattern, change):
    if change == "owner" and os.geteuid():
        pytest.skip("only root can give a file away")
    Path("links").mkdir(0o700)
    Path("links/cache").symlink_to("../real/cache")
    assert [compilations("real/cache"), compilations("links/cache")] == [1, 0]
    (path,) = Path().glob(pattern)
    if change == "owner":
        os.chown(path, 12345, -1)
    else:
        path.chmod(path.stat().st_mode | change)
    assert [compilations("links/cache"), compilations("links/cache")] == [1, 0 if path.is_file() else 1]


def test_a_link_in_the_cache_is_neither_read_nor_written_through(compilations):
    compilations("cache")
    (file,) = Path("cache").iterdir()
    file.symlink_to(elsewhere := file.rename("elsewhere").absolute())
    before = elsewhere.stat()
    assert compilations("cache") == 1 and not file.is_symlink() and elsewhere.stat() == before


# Outputs.


@pytest.mark.parametrize(
    ("words", "name"),
    [
        ("compile m.clj -o out.clj", "out.clj"),
        ("compile m.clj -o link.clj", "out.clj"),
        ("compile --write m.clj", "m.opt.clj"),
        ("run m.clj --draws out.csv", "out.csv"),
        ("run m.clj --plot out.png", "out.png"),
        ("explain m.clj --graph out.dot", "out.dot"),
        ("fit m.clj -o m.clj", "m.clj"),
    ],
)
def test_a_read_only_output_is_refused_before_the_model_is_read(words, name):
    for each in ("m.clj", name):
        Path(each).write_text("(unfinished")
    Path("link.clj").symlink_to(name)
    Path(name).chmod(0o444)
    done = command(*words.split())
    assert done.exit_code == 1 and "it is read-only" in done.stderr and Path(name).read_text() == "(unfinished"


def test_python_refuses_a_read_only_output():
    model = ppc.compile(COIN)
    for name, write in {"a.csv": model.run(seed=1).save_draws, "a.dot": model.explain}.items():
        Path(name).touch(0o444)
        with pytest.raises(ppc.Error, match="it is read-only"):
            write(name)
        assert not Path(name).read_text()


# The terminal.


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("m.clj", "(defquery q [] {:k§ (if (sample (flip 0.5)) :a§ 'b§)})", ["run"]),
        ("m.clj", "(defquery q [] {:k§ :a§})", ["compile"]),
        ("m.clj", "(defquery q [] :a§)", ["run", "--format", "json"]),
        ("m.clj", "(defquery q§ [] (let [x§ (sample (laplace 0 1))] x§))", ["explain"]),
        ("m.clj", "(defquery q [] (let [x§ (sample (laplace 0 1))] [x§ x§]))", ["compile"]),
        ("m.clj", '(defquery q [] (throw (Exception. "§")))', ["run"]),
        ("m.clj", "(defquery q [] 1)", ["run", "--data", "{:k§ 1}"]),
        ("m.clj", "(defquery q [] 1)", ["run", "extra§"]),
        ("m§.clj", "(defquery q [] (+ unknown§ 1))", ["run"]),
        ("m.bif", NETWORK, ["run"]),
        ("m.bif", NETWORK, ["explain", "--observe", f"a{ESCAPE}=n"]),
        ("m.bif", NETWORK, ["compile"]),
    ],
)
def test_control_characters_are_spelt_out(name, text, words):
    name, text, verb, *options = (each.replace("§", "\x1b\x07\x9b") for each in (name, text, *words))
    Path(name).write_text(text)
    output = command(verb, name, *options).output
    assert escaped(output, keep="\n") == output and "\\u001b" in output


def test_carets_stay_under_their_place():
    with pytest.raises(ppc.Error) as caught:
        ppc.evaluate('(list "\x1b" a\x07)')
    assert str(caught.value).splitlines()[1:] == ['(list "\\u001b" a\\u0007)', "               ^^^^^^^"]


def test_printed_values_read_back():
    code = '[(keyword "a\\u001b b") {(symbol "\\n") (list 1 (keyword "\\u009b"))} "\\u001b" \\u001b]'
    printed = ppc.evaluate(code)
    assert escaped(printed, keep="\n") == printed and ppc.evaluate(f"(= {printed} {code})") == "true"
    assert command("repl", input="(def a\x1b :b\x1b)\na\x1b\n").output == '#\'user/a\\u001b\n(keyword "b\\u001b")\n'


def test_a_name_that_cannot_be_printed_is_a_located_error():
    with pytest.raises(ppc.Error, match="cannot be printed") as caught:
        ppc.compile("(defquery q [a\x1b] (inc a\x1b))").text()
    assert caught.value.span[1:] == (13, 15)


def test_data_are_exact_in_a_pipe_and_spelt_out_on_a_terminal():
    Path("m.clj").write_text(COIN.replace("[]", "[x]") + " ; \x1b[31m")
    Path("rows.csv").write_text("id,x\n\x1b[31m,1\n")
    assert CliRunner().invoke(cli, ["fit", "m.clj", "--data", "{:x 1}"]).stdout.endswith(" ; \x1b[31m")
    assert "\x1b[31m,ok" in command("run", "m.clj", "--rows", "rows.csv").stdout
    ours, theirs = pty.openpty()
    subprocess.run([sys.executable, "-m", "ppc", "run", "m.clj", "--rows", "rows.csv"], stdout=theirs, check=True)
    os.close(theirs)
    shown = b""
    with open(ours, "rb", buffering=0) as terminal, suppress(OSError):  # which is how a terminal ends
        while more := terminal.read(4096):
            shown += more
    assert re.search(rb"^\\u001b\[31m,ok", shown, re.MULTILINE)
