"""Data that stay in arrays, against the same data as plain lists and maps."""

import pickle

import numpy as np
import pandas as pd
import pytest
from support import mostly_later, run

from ppc.grammar.values import Keyword, Map, identity, vector
from ppc.inputs.conversion import from_python

ROWS = 150
GENERATOR = np.random.default_rng(0)
COLUMNS = {
    "floats": GENERATOR.normal(size=ROWS),
    "integers": GENERATOR.integers(9, size=ROWS),
    "constants": np.ones(ROWS),
    "booleans": GENERATOR.random(ROWS) < 0.5,
    "gaps": np.where(GENERATOR.random(ROWS) < 0.2, np.nan, 1.5),
}
TABLES = {
    "matrix": GENERATOR.normal(size=(ROWS, 3)),
    "wide matrix": GENERATOR.integers(9, size=(ROWS, 70)),
    "cube": GENERATOR.normal(size=(ROWS, 2, 2)),
    "matrix with gaps": np.column_stack([COLUMNS["gaps"], COLUMNS["floats"]]),
    "lists": [[at, at / 2, None] for at in range(ROWS)],
    "frame": pd.DataFrame(COLUMNS),
}
TOTAL = """(defn score [x] (cond (nil? x) 2.0 (true? x) 3.0 (false? x) 4.0 (integer? x) (* -1.0 x) :else x))
           (defn total [x]
             (cond (map? x) (reduce + (map score (vals x)))
                   (sequential? x) (+ (* 2 (total (first x))) (total (last x)))
                   :else (score x)))"""


def plain(value):
    if isinstance(value, pd.DataFrame):
        rows = value.to_dict("records")
        return vector(Map((Keyword(name), plain(cell)) for name, cell in row.items()) for row in rows)
    value = value.tolist() if isinstance(value, np.ndarray) else value
    return vector(map(plain, value)) if isinstance(value, list) else None if value != value else value


@pytest.mark.parametrize("name", TABLES)
def test_a_table_can_be_sent_to_a_worker_after_use(name):
    table = from_python(TABLES[name])
    assert identity(table) == identity(pickle.loads(pickle.dumps(table))) == identity(plain(TABLES[name]))


def test_a_row_of_a_table_can_lose_a_key():
    text = "(defquery q [rows] (let [row (dissoc (rows 3) :floats :gaps)] [(count row) (contains? row :floats)]))"
    result = run(text, data={"rows": TABLES["frame"]})
    assert result["result[0]"].mean == 3 and result["result[1]"].probabilities == {"false": 1}


@pytest.mark.parametrize("name", mostly_later(TABLES, 1))
def test_a_kernel_sees_what_the_interpreter_sees_in_plain_data(name):
    text = f"""{TOTAL} (defquery q [rows ys]
                 (let [unit (if (sample (flip 1)) 1.0 0.0)]
                   (mapv (fn [items] (reduce (fn [t x] (+ (* 0.99 unit t) (total x))) 0.0 items))
                         [rows (drop 7 rows) (map list (drop 3 ys) (reverse rows)) (map :integers rows)])))"""
    data = {"rows": TABLES[name], "ys": COLUMNS["integers"]}
    found = run(text, data=data, opt="none", engine="native", particles=64)
    expected = run(text, data={key: plain(each) for key, each in data.items()}, engine="interpreter", opt="none", particles=2)  # fmt: skip
    assert [each.mean for each in found.values.values()] == pytest.approx([each.mean for each in expected.values.values()])  # fmt: skip
