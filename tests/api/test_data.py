"""Data from files and from Python, as a program sees it."""

import datetime
import io
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ppc
from ppc.grammar.text import pr_str
from ppc.inputs import columns
from ppc.inputs.data import Binder
from ppc.inputs.tables import read_table
from ppc.parallel.messages import packed

CLEAN = "site,dose-mg,n,ok\nSt Mary,1.5,3,true\nnorth,2,,false\neast,,12,true\n"
VALUES = {
    "site": '["St Mary" "north" "east"]',
    "dose-mg": "[1.5 2.0 nil]",
    "n": "[3 nil 12]",
    "ok": "[true false true]",
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["small", "bulk"])
def read(request, monkeypatch):
    """Each file goes through both readers."""
    if request.param == "bulk":
        monkeypatch.setattr(columns, "BULK_FROM", 0)

    def read(text, names="y", prefix="", keywords=()):
        Path("t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return bound(f"{prefix}t.csv", names, keywords)

    return read


def bound(data, names="y", keywords=()):
    binder = Binder(list(names), keywords=keywords)
    binder.add(data)
    return {name: pr_str(value) for name, value in binder.values.items()}, "\n".join(binder.notes)


def test_files_as_people_save_them(read):
    rows = read(CLEAN, ["rows"], "rows=")[0]
    assert rows["rows"].startswith('[{:site "St Mary", :dose-mg 1.5, :n 3, :ok true} {:site "north"')
    for text in [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").replace(".", ","),
        "sep=|\n" + CLEAN.replace(",", "|"),
        CLEAN.replace(",", " , ").rstrip(),
        '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1],
        CLEAN.replace("\n", "\n\n"),
        CLEAN.replace("\n", "\n,,,\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace(",,", ",NA,").replace("true", "TRUE"),
        CLEAN.replace("site,dose-mg", "SITE,Dose_mg"),
        "Doses, by site, in May, as given, in mg\n\n" + CLEAN,
        "Doses,,,\n,,,\n" + CLEAN,
    ]:
        assert read(text, VALUES)[0] == VALUES, text
        assert read(text, ["rows"], "rows=", list(VALUES))[0] == rows, text
    assert read("Doses, in May\n" + CLEAN, ["rows"], "rows=")[0] == rows


@pytest.mark.parametrize(
    ("text", "values", "note"),
    [
        ("y\n1\n\n3\n\n\n", "[1 nil 3]", ""),
        ('y\n1.5\n""\n', "[1.5 nil]", ""),
        ("y\n007\n12\n", '["007" "12"]', "line 2, column y: 007 starts with a zero"),
        ("y\n1\n2\n3+\n3+\n", '["1" "2" "3+" "3+"]', "line 4, column y: 3+ is not a number"),
        ("y\n0\n-0.5\n+1e3\nInf\n", "[0.0 -0.5 1000.0 ##Inf]", ""),
        ("y\n12345678901234567890123\n1\n", "[12345678901234567890123 1]", ""),
        ("y\nFR\nNA\n", '["FR" nil]', "line 3, column y: NA is read as a missing value"),
        ("y\n2020-01-01\n0x10\n", '["2020-01-01" "0x10"]', ""),
        ('y\n:a\n"[1 2]"\n', "[:a [1 2]]", ""),
        ("x,y\na,1\nTotal,1\n", "[1 1]", "line 3, column x: Total is read as a case"),
        ("x,y\na,1\nTotal,1\nMean,1\nSD,0\n", "[1 1 1 0]", "line 3, column x: Total is read as a case"),
        ("x;y\n0.5;1.200\n1;950\n", "[1.2 950.0]", "unused column x"),
        ("x\ty\n1\t1.200\n", "[1.2]", "unused column x"),
        ('"x" "y"\n"1" "a b" 1.5\n"2" "c" NA\n', "[1.5 nil]", "one cell short"),
        ('"y"\n"1" 5\n"2" 6\n', "[5 6]", "one cell short"),
        ('"y","x"\n"a",5,1\n"b",6,1\n', "[5 6]", "one cell short"),
        ('"x" "y"\n1 2\n', "[2]", "unused column x"),
        ('"Sales"\n"x","y"\n"a",2\n', "[2]", "unused column x"),
        ("Y,2024\nday,y\n1,5\n", "[5]", "unused column day"),
        ("Y,May\nday,y\n1,5\n", "[5]", "unused column day"),
        ("y\nNA\nNA\n", "[nil nil]", ""),
        ("y\n\ufeff1\n2\n", "[1 2]", ""),
        ("y\n-0\n1.5\n", "[-0.0 1.5]", ""),
        ("x,y\n", "[]", "no rows"),
        ("x,y\n1,\n2,NA\n", "[nil nil]", "unused column x"),
        ("x,y\n1,2\n,\n3,4\n", "[2 4]", "line 3: left out 1 row"),
        ("x,y\n1,\n,\n,4\n,\n", "[nil nil 4]", "line 3: a row of empty cells is read as missing"),
        ('x,y\n1,"a,\n""b"""\n', '["a,\\n\\"b\\""]', "unused column x"),
        ("sep=;\ny\n1,5\n", "[1.5]", ""),
    ],
)
def test_a_column_has_one_type(read, text, values, note):
    found, notes = read(text)
    assert found == {"y": values} and note in notes and bool(note) == bool(notes)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n1,1.5\n\n2,2.O\n3,4\n", "line 4, column y: 2.O is not a number"),
        ("y\nTRUE\nTURE\nFALSE\n", "line 3, column y: TURE is not TRUE or FALSE"),
        ("x,y\n1,2\n3\n", "line 3: this row has 1 cell, but the header has 2, so the column y has none"),
        ("x,y\n1,2,3\n", "line 2: this row has 3 cells"),
        ("y\n1,5\n", "put the line sep=; above"),
        ('x,y\n1,"a\n2,b\n', "line 2: a quote is not closed"),
        ("x,y\na,b\nx,y\nc,d\n", "line 3: this row repeats the header"),
        ("y,Y\n1,2\n", "two columns for y: columns 1 and 2"),
        ("x;y\n1;1,5\n2;1.234\n", "line 3, column y: 1.234 has a point"),
        ("x;y\n1,5;1.234\n", "line 2, column y: the point in 1.234 may mark thousands"),
        ("id;y;p\n1;1.200;1,5\n2;950;2,5\n", "line 2, column y: the point in 1.200 may mark thousands"),
        ("id;y\n1;950\n2;1.200\n", "line 3, column y: the point in 1.200 may mark thousands, since semicolons"),
        ("x\ty\n1\t1,234\n", "line 2, column y: the comma in 1,234"),
        (b"x,y\n1,caf\xe9\n", "line 2: this row is not UTF-8"),
        ("a,b\n1,2\n", "write NAME=t.csv"),
        ("", "is empty"),
    ],
)
def test_faults_name_their_place(read, text, message):
    with pytest.raises(ppc.Error) as caught:
        read(text, "xy")
    assert message in str(caught.value)


def test_row_maps_need_a_header_of_distinct_names(read):
    assert read('"",a\n1,2\n', prefix="y=")[0] == {"y": "[{:a 2}]"}
    for text, message in [("1,2\n3,4\n", "a header must name"), ("a,a\n1,2\n", "two columns named a")]:
        with pytest.raises(ppc.Error, match=message):
            read(text, prefix="y=")


def test_row_maps_take_the_programs_spelling():
    Path("t.csv").write_text("Dose_mg,Group,note\n1.5,a,1.5\n2,b,oops\n3,a,2\n")
    text = '(defquery q [rows] (reduce + (for [{:keys [dose-mg] :as row} rows :when (= "a" (:group row))] dose-mg)))'
    frame = pytest.importorskip("pandas").read_csv("t.csv")
    for data in ("rows=t.csv", {"Rows": frame}):
        assert ppc.compile(text, data=data).run()["result"].mean == 4.5


def test_maps_from_any_source_take_the_programs_spelling():
    for data in ({"y": [{"Dose_mg": 1}]}, '{"y": [{"dose_mg": 1}]}', "{:y [{:dose_mg 1}]}"):
        assert bound(data, keywords=["dose-mg"]) == ({"y": "[{:dose-mg 1}]"}, "")
    assert bound({"y": {"A": {"b_c": 1}, "D": 2}}, keywords=["a", "b-c"]) == ({"y": "{:a {:b-c 1}, :D 2}"}, "")
    assert bound({"x": ["North"], "y": {"North": 1}}, "xy", ["north"])[0]["y"] == "{:North 1}"


def test_columns_that_the_program_may_have_meant_are_noted(read):
    for keywords, note in [(["dose-mg", "arm"], "Dose (mg) (did you mean dose-mg?)"), (["z"], "Dose (mg), arm")]:
        assert read("Dose (mg),arm\n1,a\n", "y", "y=", keywords)[1].endswith(f"never names: {note}")
        assert bound({"y": [{"Dose (mg)": 1, "arm": "a"}]}, "y", keywords)[1].endswith(f"never names: {note}")
    assert not read("Dose (mg),arm\n1,a\n", "y", "y=", ["arm"])[1]


def test_unused_names_are_listed():
    binder = Binder(["dose"])
    binder.add({"dose": 1, "doses": 2})
    assert binder.unused == ["doses"]


def test_without_a_known_suffix_the_text_decides(monkeypatch):
    for text in ["x\ty\r\n0\t1\r\n", '"y"\n1\n', ";y\n0;1\n", ' {"y": [1]}', "; note\n{:y [1]}", "{:y [1]}"]:
        Path("t.txt").write_text(text)
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        assert bound("t.txt")[0] == bound("-")[0] == {"y": "[1]"}
    Path("t.txt").write_text("5\n")
    assert bound("y=t.txt")[0] == {"y": "5"}


def test_single_rows_doubt_points_too():
    Path("t.csv").write_text("y;p\n1.200;1,5\n")
    with pytest.raises(ppc.Error, match="may mark thousands"):
        read_table("t.csv", ["y"]).all_bindings()


def test_changing_a_row_map_leaves_the_others():
    Path("t.csv").write_text("a,b,c,d,e,f,g,h,i\n" + "1,2,3,4,5,6,7,8,9\n" * 2)
    text = "(defquery q [rows] (let [[r s] rows t (assoc r :z 5 :a 2) u (assoc s :y 7)] [(count t) (:a t) (:z u 0) (:a r)]))"
    assert [each.mean for each in ppc.compile(text, data="rows=t.csv").run().values.values()] == [10, 2, 0, 1]


def test_a_row_of_a_table_is_a_networks_evidence():
    network = Path(__file__).parents[2] / "programs/greenhouse.bif"
    Path("t.csv").write_text("Soil,heat\ndry,\n")
    expected = ppc.load(network, observe={"soil": "dry"}).run().log_evidence
    assert ppc.load(network, data="t.csv").run().log_evidence == expected
    Path("t.csv").write_text("soil\n1\n2\n")
    with pytest.raises(ppc.Error, match="use --rows"):
        ppc.load(network, data="t.csv")


def test_keys_match_as_columns_do():
    for data in ('{"Prior_SD": 2}', "{:PRIOR-SD 2}", {"prior_sd": 2}, {":prior-sd": 2}):
        assert bound(data, ["prior-sd"]) == ({"prior-sd": "2"}, "")
    assert bound({"N": 1, "n": 2}, "n") == ({"n": "2"}, "the data has an unused key N")
    assert bound({"N": 1, "n": 2}, "nN")[0] == {"N": "1", "n": "2"}
    assert bound(None) == ({}, "")


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (np.array([1, 2], np.uint8), "[1 2]"),
        (np.array([True, False]), "[true false]"),
        (np.array([[1.5, np.nan], [0, 1]], np.float32).T, "[[1.5 0.0] [nil 1.0]]"),
        (np.zeros((2, 0)), "[[] []]"),
        (np.arange(4).reshape(2, 1, 2), "[[[0 1]] [[2 3]]]"),
        (np.ma.array([1, 2], mask=[0, 1]), "[1 nil]"),
        (np.array(["a", "b"]), '["a" "b"]'),
        (np.array([(1, 2.5)], [("a", int), ("b", float)]), "[{:a 1, :b 2.5}]"),
        (np.array(["2020-01-02", "NaT"], "M8[ns]"), '["2020-01-02" nil]'),
        ([np.int64(1), np.float32(0.5), float("nan"), np.str_("a"), np.array(2)], '[1 0.5 nil "a" 2]'),
        ({"a": 1, ":b": datetime.date(2020, 1, 2), 3: {1}}, '{:a 1, :b "2020-01-02", 3 #{1}}'),
    ],
)
def test_python_values(value, text):
    assert bound({"y": value})[0] == {"y": text}


def test_data_frames():
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({"site": ["St Mary", "north", "east"], "Dose_mg": [1.5, 2, None], "ok": [True, False, True]})
    frame["n"] = pd.array([3, None, 12], "Int64")
    for each in (frame, frame.set_index("site"), frame.astype({"site": "category"}), dict(frame.convert_dtypes())):
        assert bound(each, VALUES) == (VALUES, "")
    assert bound(pd.read_csv(io.StringIO(CLEAN)), VALUES) == (VALUES, "")
    assert bound(pd.DataFrame({"x": [1.0, 2.0], "y": [np.inf, None]}), "xy")[0] == {
        "x": "[1.0 2.0]",
        "y": "[##Inf nil]",
    }


def test_later_changes_do_not_reach_the_model():
    pd = pytest.importorskip("pandas")
    for ys in (
        np.ones(500),
        np.ones(500, int),
        np.ma.array(np.ones(500, int)),
        [1.0] * 500,
        pd.array([1] * 500, "Int64"),
    ):
        model = ppc.compile("(defquery q [ys] (reduce + ys))", data={"ys": ys})
        ys[0] = 7
        assert model.run()["result"].mean == 500


def test_what_cannot_be_data():
    loop = []
    loop.append(loop)
    for data, message in [
        ({"y": [1j]}, "for y: a complex cannot"),
        ({"y": loop}, "holds itself"),
        (np.ones(2), "names"),
    ]:
        with pytest.raises(ppc.Error, match=message):
            bound(data)


def test_a_small_file_needs_no_slow_import():
    Path("t.csv").write_text(CLEAN)
    code = "import sys, ppc.inputs.data; ppc.inputs.data.Binder(['n']).add('t.csv'); print({'pandas', 'pyarrow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_columns_of_integers_and_text_can_go_to_a_worker(tmp_path):
    (tmp_path / "table.csv").write_text("count,label\n1,a\n2,b\n")
    model = ppc.compile("(defquery q [count label] [(last count) (last label)])", data=tmp_path / "table.csv")
    assert pickle.loads(packed(model._recipe()))().source == model.source
