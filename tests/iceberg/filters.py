"""Random filters, each as SQL and as a Python function of a row, with SQL's three truth values."""

import operator
from datetime import date, datetime

from history import POOLS
from values import children, is_nan

COMPARISONS = {
    "=": operator.eq,
    "<>": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def literal(value):
    if isinstance(value, datetime):
        return f"{'TIMESTAMPTZ' if value.tzinfo else 'TIMESTAMP'} '{value}'"
    if isinstance(value, date):
        return f"DATE '{value}'"
    if isinstance(value, float):
        return f"'{value}'::DOUBLE"
    return f"'{value}'" if isinstance(value, str) else str(value)


def rank(value):
    """NaN equals itself, and is above every number."""
    return (1, 0) if is_nan(value) else (0, value)


def simple(rng, fields, favoured):
    liked = [each for each in fields if each["id"] in favoured]
    column = rng.choice(liked if liked and rng.random() < 0.6 else fields)
    path = [column["name"]]
    if children(column):
        column = rng.choice(children(column))
        path.append(column["name"])
    name = f'"{path[0]}"' + "".join(f"['{part}']" for part in path[1:])
    pool = range(100) if path == ["id"] else POOLS[column["type"]]

    def get(row):
        for part in path:
            row = None if row is None else row[part]
        return row

    def strict(test):
        return lambda row: None if get(row) is None else test(get(row))

    value = rng.choice(pool)
    match rng.choice(["compare", "compare", "compare", "equal", "in", "null", "special"]):
        case "null":
            return f"{name} IS NULL", lambda row: get(row) is None
        case "in":
            items = [rng.choice(pool) for _ in range(rng.randint(2, 5))]
            sql = f"{name} IN ({', '.join(map(literal, items))})"
            return sql, strict(lambda v: rank(v) in map(rank, items))
        case "special" if column["type"] in ("float", "double"):
            return f"isnan({name})", strict(is_nan)
        case "special" if column["type"] == "string":
            return f"{name} LIKE '{value[:3]}%'", strict(lambda v: v.startswith(value[:3]))
        case "compare":
            sign = rng.choice(list(COMPARISONS))
        case _:
            sign = "="
    return f"{name} {sign} {literal(value)}", strict(
        lambda v: COMPARISONS[sign](rank(v), rank(value))
    )


def random_filter(rng, fields, favoured):
    """Most filters are on the fields whose ids are `favoured`."""
    sql, test = simple(rng, fields, favoured)
    word = rng.choice([None, None, None, "NOT", "AND", "OR"])
    if word is None:
        return sql, test
    if word == "NOT":
        return f"NOT ({sql})", lambda row: test(row) is False
    other_sql, other = simple(rng, fields, favoured)
    combine = all if word == "AND" else any
    return f"({sql}) {word} ({other_sql})", lambda row: combine([test(row), other(row)])
