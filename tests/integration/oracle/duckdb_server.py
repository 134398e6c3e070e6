"""Runs SQL in DuckDB for duckdb.rs.

Each line of input is a JSON string of SQL. Each line of output is that file's `Reply`.
"""

import json
import sys
from decimal import Decimal

import duckdb

# Times leave DuckDB as microseconds, since Python's own types stop at the year 9999.
TIMES = {"DATE": "Date", "TIMESTAMP": "Timestamp", "TIMESTAMP WITH TIME ZONE": "Instant"}

# What a valid statement may raise: a failed cast, an overflow, `error()`, or a refusal.
SKIPPED = (
    duckdb.ConversionException,
    duckdb.OutOfRangeException,
    duckdb.InvalidInputException,
    duckdb.NotImplementedException,
)


def encode(value: object, time: str | None = None) -> object:
    """Returns the JSON form of a `Value` of rows.rs."""
    match value:
        case None:
            return "Null"
        case int() if time:
            return {time: value}
        case bool():
            return {"Boolean": value}
        case int() | Decimal():
            return {"Exact": format(Decimal(value), "f")}
        case float():
            return {"Float": repr(value)}
        case str():
            return {"Text": value}
        case list():
            return {"List": [encode(element) for element in value]}
        case dict():
            return encode(list(value.values()))
    raise TypeError(f"unexpected value {value!r}")


def rows(connection: duckdb.DuckDBPyConnection, sql: str) -> list[list[object]]:
    """Runs SQL, and returns its encoded rows if it is a query."""
    relation = connection.sql(sql)
    if relation is None:
        return []
    times = [TIMES.get(str(column)) for column in relation.types]
    columns = [f"epoch_us(#{n})" if time else f"#{n}" for n, time in enumerate(times, 1)]
    result = connection.execute(f"SELECT {', '.join(columns)} FROM ({sql})")
    return [list(map(encode, row, times)) for row in result.fetchall()]


def main() -> None:
    connection = duckdb.connect()
    for line in sys.stdin.buffer:
        reply: object
        try:
            reply = {"Rows": rows(connection, json.loads(line))}
        except SKIPPED as error:
            reply = {"Skip": str(error)}
        except duckdb.Error as error:
            reply = {"Error": str(error)}
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main()
