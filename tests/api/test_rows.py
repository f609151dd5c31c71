"""Answers for each row of a table, and the reading of CSV."""

import csv
import io
import json
import math
import subprocess
import sys
from itertools import islice, repeat
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from random_networks import DIALECTS, marginals, network

import ppc
from ppc.inputs.tables import read_table
from ppc.outputs.decimals import Template
from ppc.program import Program
from ppc.shell.cli import cli

GREENHOUSE = str(Path(__file__).parents[2] / "programs/greenhouse.bif")
CLEAN = "tray,heat,soil\nA,>25,dry\nB,,damp\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def printed(content, *options, model=GREENHOUSE, status=0):
    Path("rows.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    done = CliRunner().invoke(cli, ["run", model, "--rows", "rows.csv", *options], catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done


def answers(*args, **options):
    lines = list(csv.reader(io.StringIO(printed(*args, **options).stdout)))
    return [dict(zip(lines[0], line, strict=True)) for line in lines[1:]]


@pytest.mark.parametrize("dialect", DIALECTS)
def test_rows_match_enumeration(dialect):
    rng = np.random.default_rng(DIALECTS.index(dialect))
    net = network(rng, dialect)
    Path("net").write_text(net.text)
    cases = net.cases(rng, 20, missing=0.5)
    text = "\n".join(
        ",".join(line) for line in [net.names, *([case.get(name, "") for name in net.names] for case in cases)]
    )
    documents = map(json.loads, printed(text, "--format", "json", model="net").stdout.splitlines())
    forms = (
        cases,
        answers(text, model="net"),
        documents,
        ppc.load("net").rows(cases),
        answers(text, "--map", model="net"),
    )
    for case, line, document, row, best in zip(*forms, strict=True):
        joint = net.given(case)
        evidences = [float(line["log_evidence"]), document["log_evidence"], row.result.log_evidence]
        assert evidences == pytest.approx([math.log(joint.sum())] * 3, abs=1e-9)
        for name, states, chances in zip(net.names, net.states, marginals(joint), strict=True):
            assert [float(line[f"{name}={state}"]) for state in states] == pytest.approx(chances, abs=1e-10)
            for found in (document["values"][name]["probabilities"], row.result[name].probabilities):
                assert found == pytest.approx(dict(zip(states, chances, strict=True)), abs=1e-10)
        chosen = tuple(states.index(best[name]) for name, states in zip(net.names, net.states, strict=True))
        assert joint[chosen] == pytest.approx(joint.max())


def test_options_work_as_in_a_single_run():
    options = ["--only", "mould,watering", "--observe", "watering=done", "--data", "{:wilting {:yes 3 :no 1}}"]
    line = answers(CLEAN, *options)[1]
    single = ppc.load(GREENHOUSE, data={"wilting": [3, 1], "watering": "done", "soil": "damp"}).run()
    assert list(line) == [
        "tray",
        "status",
        "log_evidence",
        "mould=yes",
        "mould=no",
        "watering=done",
        "watering=missed",
        "message",
    ]
    assert float(line["mould=yes"]) == pytest.approx(single["mould"].probabilities["yes"])
    assert (float(line["log_evidence"]), line["watering=done"]) == (pytest.approx(single.log_evidence), "1")
    best = json.loads(printed(CLEAN, "--map", "--only", "heat", "--format", "json").stdout.splitlines()[1])
    assert (best["columns"], best["values"]) == ({"tray": "B"}, {"heat": {"probabilities": {"15-25": 1}}})


def test_bad_rows_are_reported_in_place():
    text = b'id,heat,soil,mould\n1,>25,dry,yes\n2,hot,,\n3,,dry\n4,,"dry,no\n5,,dr\xff,\n6,,dry,no,x\n7,,dry,no\n'
    lines = answers(text, status=1)
    assert [line["id"] for line in lines] == list("1234567")
    assert [line["status"] for line in lines] == ["impossible", *["error"] * 5, "ok"]
    causes = ["soil=dry, mould=yes cannot", "no state hot", "3 cells", "quote", "UTF-8", "5 cells", ""]
    assert all(cause in line["message"] for cause, line in zip(causes, lines, strict=True))
    assert "heat" not in lines[0]["message"] and lines[0]["log_evidence"] == lines[0]["soil=dry"] == ""
    done = printed(text, "--format", "json", status=1)
    assert [json.loads(line)["line"] for line in done.stdout.splitlines()] == list(range(2, 9))
    assert "5 of 7 rows had the status error" in done.stderr


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , ").rstrip(),
        CLEAN.replace("\n", "\n\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN + ",,\n , ,\n",
        CLEAN.replace(",,", ",NA,"),
        CLEAN.replace("heat,soil", "HEAT,Soil"),
        '"tray", "heat", "soil"\n"A", ">25", "dry"\n"B", "", "damp" \n',
        "Seedlings, in May\n\n" + CLEAN,
        "soil,,\n,,\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
    ],
)
def test_files_as_people_save_them(text):
    assert answers(text) == answers(CLEAN)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("soil,Soil\n", "two columns for soil"),
        ("id,soyl\n1,dry\n", "soyl (did you mean soil?)"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_files_that_cannot_be_used(content, message):
    done = printed(content, status=1)
    assert message in done.stderr and not done.stdout


def test_a_blank_line_in_a_single_column_is_a_missing_value():
    assert [line["soil=dry"] in ("0", "1") for line in answers("soil\ndry\n\ndamp\n\n")] == [True, False, True]
    assert answers("soil\n") == []


def test_a_row_with_every_cell_missing_gives_the_prior():
    assert [line["log_evidence"] for line in answers("heat,soil\n,\n,\n")] == ["0", "0"]
    assert [line["heat=<15"] for line in answers("id,heat\n,\n\n1,<15\n")] == ["0.2", "1"]


def test_a_data_frame_gives_rows():
    frame = pytest.importorskip("pandas").DataFrame({"id": [1, 2], "soil": ["dry", None]})
    found = [(row.columns["id"], row.result.log_evidence < 0) for row in ppc.load(GREENHOUSE).rows(frame)]
    assert found == [(1, True), (2, False)]


def test_other_columns_stay_text():
    done = printed('status,note,soil,wiltng\n007,"a, ""b""\nc",dry,-1.5\n,=1+1,dry,@x\n')
    first, second = csv.DictReader(io.StringIO(done.stdout))
    assert [first[name] for name in ("status'", "note", "wiltng", "status")] == ["007", 'a, "b"\nc', "-1.5", "ok"]
    assert (second["note"], second["wiltng"]) == ("'=1+1", "'@x") and "did you mean wilting" in done.stderr


def test_order_and_bytes_do_not_depend_on_threads():
    states = np.random.default_rng(0).choice(["", "dry", "damp"], 9000)
    text = "id,soil\n" + "".join(f"{at},{state}\n" for at, state in enumerate(states))
    one, several = (printed(text, "--threads", threads).stdout for threads in "13")
    assert one == several and [line.split(",")[0] for line in one.splitlines()[1:]] == list(map(str, range(9000)))


def test_rows_are_read_only_as_they_are_needed():
    rows = list(islice(ppc.load(GREENHOUSE).rows(repeat({"soil": "dry", "id": 7})), 3))
    assert [(row.line, row.columns, row.status) for row in rows] == [(at, {"id": 7}, "ok") for at in (1, 2, 3)]


def test_a_closed_pipe_ends_quietly():
    Path("rows.csv").write_text("soil\n" + "dry\n" * 50_000)
    command = [sys.executable, "-m", "ppc", "run", GREENHOUSE, "--rows", "rows.csv"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline().startswith(b"status,")
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_a_network_too_wide_for_one_circuit_is_answered_row_by_row():
    size = 32
    pairs = [(a, b) for a in range(size) for b in range(a)]
    scopes = " ".join(f"2 {a} {b}" for a, b in pairs)
    Path("wide.uai").write_text(f"MARKOV {size} {'2 ' * size} {len(pairs)} {scopes} {'4 1.1 1 1 1.1 ' * len(pairs)}")
    text = ",".join(f"x{at}" for at in range(1, size)) + "\n" + ",".join("1" * (size - 1)) + "\n" + "," * (size - 2)
    first, second = answers(text, "--method", "exact", model="wide.uai", status=1)
    assert float(first["x0=0"]) == pytest.approx(1 / (1 + 1.1 ** (size - 1))) and "too wide" in second["message"]


def test_rows_bind_the_parameters_of_a_program():
    Path("m.clj").write_text(
        "(defquery m [prior-sd y] (let [x (sample (normal 0 prior-sd))] (when y (observe (normal x 1) y)) {:x x :seen (some? y)}))"
    )
    first, bad, last = answers("id;Prior_SD;y\n007;1;2,5\nb;-1;0\nc;2;\n", model="m.clj", status=1)
    assert (first["id"], float(first["x.mean"]), float(first["seen=true"])) == ("007", pytest.approx(1.25), 1)
    assert bad["status"] == "error" and "m.clj:1:" in bad["message"]
    assert (float(last["x.sd"]), float(last["seen=true"])) == (2, 0)
    (row,) = ppc.load("m.clj", data={"prior-sd": 1}).rows([{"y": 4}], only="x")
    assert list(row.result.values) == ["x"] and row.result["x"].mean == pytest.approx(2)


def test_the_exit_status_is_the_worst_rows():
    Path("m.clj").write_text("(defquery m [y] (let [x (sample (laplace 0 1))] (observe (normal x 0.1) y) x))")
    options = ["--method", "importance", "--particles", "4000", "--seed", "1"]
    assert [line["status"] for line in answers("y\n0\n9\n", *options, model="m.clj", status=3)] == ["ok", "unreliable"]
    assert answers("y\n9\nx\n", *options, model="m.clj", status=1)[1]["status"] == "error"


def test_cells_as_data():
    Path("t.csv").write_text('a,b,c,d,e,f\n007,-2,1e3,TRUE,NA,"[1 2]"\n')
    (row,) = read_table("t.csv", "abcdef").all_bindings()
    assert list(row.pop("f")) == [1, 2] and row == {"a": "007", "b": -2, "c": 1000.0, "d": True, "e": None}


def test_probabilities_printed_in_bulk_read_back():
    rng = np.random.default_rng(0)
    chances = np.concatenate(
        [rng.random(500), 10 ** rng.uniform(-300, 0, 200), rng.random(296).round(4), [0, 1, 1 - 1e-15, 1e-6]]
    )
    lines = Template(["[", ",", "]"]).lines(chances.reshape(-1, 2))
    read = np.ravel([json.loads(line) for line in lines])
    assert read == pytest.approx(chances, rel=1e-6, abs=0) and read == pytest.approx(chances, abs=1e-12)


CONJUGATE = """(defquery q [n k on]
                 (let [p (sample (beta 1 2)) m (sample (normal 0 1))]
                   (observe (binomial n p) k)
                   (when on (observe (normal m 1) k))
                   {:p p :m (if (= k 7) (abs m) (* 2 m))}))"""


def test_rows_solved_together_match_runs_of_their_own():
    rows = [{"n": 9, "k": at % 6, "on": at % 2 == 0} for at in range(14)]
    rows += [{"n": 9, "k": k, "on": True} for k in (2.0, 7, 10, None, "two", 2.5, 3)]
    model = ppc.compile(CONJUGATE)
    answers = model.rows(rows, seed=1, threads=1)
    for row, found in zip(rows, answers, strict=True):
        try:
            wanted = model.run(data=row, seed=1, threads=1)
        except ppc.Error as error:
            assert found.status == "error" and error.message in found.message
            continue
        assert (found.result.exact, found.result.log_evidence) == (wanted.exact, pytest.approx(wanted.log_evidence))
        for name, value in wanted.values.items():
            assert (found.result[name].mean, found.result[name].sd) == pytest.approx((value.mean, value.sd))
            assert found.result[name].quantiles == pytest.approx(value.quantiles)
    assert len(found.result.draws(5)["p"]) == 5


def test_a_block_prints_what_single_rows_would(monkeypatch):
    rows, runs, run = [{"n": 9, "k": 3, "on": True}] * 30, [], Program._run
    monkeypatch.setattr(Program, "_run", lambda *args: runs.append(1) or run(*args))
    _, first, *_, last = csv.reader(
        "".join(ppc.compile(CONJUGATE).rows(rows, only="p", threads=1).as_csv()).splitlines()
    )
    assert len(runs) == 10
    assert [float(a) if a[:1] in "-0123456789" and a else a for a in first] == pytest.approx(
        [float(a) if a[:1] in "-0123456789" and a else a for a in last]
    )
