"""Weir must read the rows that the model holds after a random history."""

from collections import Counter

import pytest
from pyiceberg.table import StaticTable

from filters import random_filter
from history import History, project
from shell import SEEDS, bag, check


def read(rows, fields):
    return [project(row, fields) for row in rows]


def filtered(history, source, fields, rows, count):
    sources = {part["source-id"] for spec in history.table.specs for part in spec}
    for n in range(count):
        sql, test = random_filter(history.random, fields, sources)
        kept = [row for row in rows if test(row)]
        if n % 4 == 0:
            yield f"SELECT count(*) AS n FROM {source} WHERE {sql}", [{"n": len(kept)}]
        else:
            yield f"SELECT id FROM {source} WHERE {sql}", [{"id": row["id"]} for row in kept]


@pytest.mark.parametrize("seed", SEEDS)
def test_random_history(tmp_path, seed):
    history = History(tmp_path / "t", seed)
    table, rng = history.table, history.random
    tagged, branched, timed = (rng.randrange(len(history.states)) for _ in range(3))
    table.refs["a tag"] = {"snapshot-id": history.states[tagged][0], "type": "tag"}
    table.refs["work"] = {"snapshot-id": history.states[branched][0], "type": "branch"}
    path = table.save(hint=True)
    rows = read(history.live(), table.fields)
    ids = [row["id"] for row in rows]
    cases = [
        (f"SELECT * FROM '{history.path}'", rows),
        (f"SELECT count(*) AS n FROM '{table.folder}'", [{"n": len(rows)}]),
        (
            f"SELECT min(id) AS low, max(id) AS high FROM '{path}'",
            [{"low": min(ids, default=None), "high": max(ids, default=None)}],
        ),
        (f"SELECT count(*) AS n FROM (SELECT * FROM '{path}' LIMIT 7)", [{"n": len(rows[:7])}]),
        *filtered(history, f"lake_scan('{path}')", table.fields, rows, 20),
    ]

    column = rng.choice(history.columns())["name"]
    keys = Counter(repr(row[column]) for row in rows if row["id"] % 9 == 0)
    matches = sum(keys[repr(row[column])] for row in rows if row[column] is not None)
    join = f"""'{path}' a JOIN '{path}' b ON a."{column}" = b."{column}" AND b.id % 9 = 0"""
    cases.append((f"SELECT count(*) AS n FROM {join}", [{"n": matches}]))

    travels = [
        (f"lake_scan('{path}', version => 'a tag')", tagged),
        (f"lake_scan('{path}', timestamp => '2024-01-31 12:{timed:02}:00')", timed),
        (f"'{path}' TIMESTAMP AS OF '2024-01-31 12:{tagged:02}:59'", tagged),
    ]
    for n in rng.sample(range(len(history.states)), 2):
        travels.append((f"lake_scan('{path}', version => {history.states[n][0]})", n))
    travels.append((f"'{path}' VERSION AS OF {history.states[branched][0]}", branched))
    for source, n in travels:
        _, fields, then = history.states[n]
        cases.append((f"SELECT * FROM {source}", read(then, fields)))
        cases += filtered(history, source, fields, read(then, fields), 1)
    on_branch = read(history.states[branched][2], table.fields)
    cases.append((f"SELECT * FROM '{path}' VERSION AS OF 'work'", on_branch))
    check(cases)


@pytest.mark.parametrize("seed", range(5))
def test_pyiceberg_agrees_with_the_model(tmp_path, seed):
    """This checks the builder. PyIceberg does not read equality deletes."""
    history = History(tmp_path / "t", seed, equality=False)
    rows = StaticTable.from_metadata(str(history.path)).scan().to_arrow().to_pylist()
    assert bag(rows) == bag(read(history.live(), history.table.fields))
