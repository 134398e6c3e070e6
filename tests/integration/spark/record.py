"""Records what Spark gives for expressions that a table may hold, in `answers.jsonl`.

Run it with pyspark and Java installed, after a change to the expressions or values below. Each
line has an expression, its type, and its answers with ANSI mode off and on, for every combination
of the values of the columns that it names. The first line has those columns.
"""

from __future__ import annotations

import itertools
import json
import logging
import re
from pathlib import Path
from typing import Any

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

FAILS = "!"

# The type in which an answer is stored, so that no cast to its own type hides a difference.
WIDEST = {
    "TINYINT": "BIGINT",
    "SMALLINT": "BIGINT",
    "INT": "BIGINT",
    "FLOAT": "DOUBLE",
    "DECIMAL": "STRING",
}

SHORT_ZONES = """ACT AET AGT ART AST BET BST CAT CET CNT CST CTT EAT ECT EST HST IET IST JST MIT MST NET
    NST PDT PLT PNT PRT PST SST VST"""

# Spark's type of each column, and its values as text that every engine reads alike.
# fmt: off
COLUMNS: dict[str, tuple[str, list[str | None]]] = {
    "time_text": ("STRING", [
        None, "", " ", "2024", "+2024", "-0044-03-15", "202", "202401", "20240105", "2024-1",
        "2024-01", "2024-1-5", "2024-01-05", " 2024-01-05\n", "\x012024-01-05\x7f",
        "\u00a02024-01-05", "02024-01-05", "12024-01-05", "24-01-05", "2024-001-05", "2024-13-05",
        "2023-02-29", "2024/01/05", "2024-01-", "2024-01 10", "2024-01-05T", "2024-01-05 x\ny",
        "2024-01-05x", "2024-01-05t10:11:12", "2024-01-05\t10:11:12", "2024-01-05  10:11:12",
        "2024-01-05 10", "2024-01-05 10:11", "2024-01-05 1:2:3", "2024-01-05T10:11:12",
        "2024-01-05 101112", "2024-01-05 10:11:12.", "2024-01-05 10:11:12.5",
        "2024-01-05 10:11:12,5", "1969-12-31 23:59:59.999999999999", "2024-01-05 24:00:00",
        "2016-12-31 23:59:60", "2024-01-05 10:11Z", "2024-01-05Z", "2024-01-05 23:11:12Z",
        "2024-01-05 23:11:12z", "2024-01-05 23:11:12-05", "2024-01-05 23:11:12 -5",
        "2024-01-05 23:11:12-0530", "2024-01-05 23:11:12.25-05:30", "2024-01-05 23:11:12-5:30",
        "2024-01-05 23:11:12-05:3", "2024-01-05 23:11:12-5:3", "2024-01-05 23:11:12-530",
        "2024-01-05 01:11:12+05:30:15", "2024-01-05 01:11:12+053015", "2024-01-05 01:11:12+18:00",
        "2024-01-05 01:11:12+18:01", "2024-01-05 01:11:12+05:60", "2024-01-05 01:11:12+05:3015",
        "2024-01-05 23:11:12 UTC", "2024-01-05 23:11:12 utc", "2024-01-05 23:11:12 UT",
        "2024-01-05 23:11:12UTC+1", "2024-01-05 23:11:12 GMT-03:00", "2024-01-05 23:11:12 UT+0130",
        "2024-07-05 23:11:12 Europe/Paris", "2024-07-05 23:11:12 europe/paris",
        "2024-03-31 02:30:00 Europe/Paris", "2024-10-27 02:30:00 Europe/Paris",
        *(f"2024-07-05 23:11:12 {zone}" for zone in SHORT_ZONES.split()),
        "2024-01-05 10:11:12 PM", "2024-01-05 10:11:12 Mars/Olympus", "epoch", "today",
    ]),
    "number_text": ("STRING", [
        None, "", "0", "-0", "1", "+1", " 1\n", "\x011", "1\x7f", "\u00a01", "007", "+", "--1", "1 1",
        "127", "128", "-32769", "2147483648", "9223372036854775807", "9223372036854775808", "1.",
        "1.0", "1.5", ".5", "-.5", ".", "1.005", "-1.005", "999.995", "0.1", "16777217", "1e2",
        "1E+2", "15e-1", "1e", "e1", "1e39", "1e400", "1e-400", "1,000", "1_000", "1d", "1.5F", "1L",
        "0x10", "NaN", "nan", "-NaN", "-nan", "NaNd", "inf", "-Inf", "+Infinity", "INFINITY", "infd",
        "true",
    ]),
    "flag_text": ("STRING", [
        None, "", "t", "T", "tr", "tru", "true", " TRUE\n", "\x01true", "y", "ye", "Yes", "on", "1",
        "01", "2", "f", "fa", "false", "n", "No", "of", "off", "0",
    ]),
    "mixed_text": ("STRING", [
        None, "", "1", " 1", "01", "1.5", "1e0", "1d", "on", "true", "20240105", "2024-1-5",
        "2024-01-05", "2024-01-05 10:11:12", "2024-01-05 23:11:12-05:00",
    ]),
    "word": ("STRING", [None, "", "a", " Ab\t ", "stra\u00dfe \u0130\u03a3", "a_%\\"]),
    "flag": ("BOOLEAN", [None, "true", "false"]),
    "tiny": ("TINYINT", [None, "1", "-128", "127"]),
    "n": ("INT", [None, "0", "1", "-7", "16777217", "2147483647", "-2147483648"]),
    "big": ("BIGINT", [None, "1", "-3", "9007199254740993", "-9223372036854775808"]),
    "single": ("FLOAT", [None, "0.1", "1", "16777216", "-2.5", "NaN"]),
    "x": ("DOUBLE", [None, "0", "-0.0", "0.1", "1", "1.005", "-2.5", "3e9", "1e300", "NaN", "-Infinity"]),
    "price": ("DECIMAL(9,2)", [None, "0", "0.10", "1", "1.5", "-2.55", "9999999.99"]),
    "fine": ("DECIMAL(38,18)", [None, "0", "0.000000001", "1.5", "-12345678901.123456789012345678"]),
    "d": ("DATE", [None, "2024-01-05", "2024-01-31", "2021-01-03", "0001-01-01", "9999-12-31"]),
    "instant": ("TIMESTAMP", [None, "2024-01-05 00:00:00", "2024-01-05 10:11:12", "1969-12-31 23:59:59.5"]),
    "clock": ("TIMESTAMP_NTZ", [None, "2024-01-05 10:11:12", "2024-01-05 23:11:12"]),
}
# fmt: on

NUMBER_TYPES = ["TINYINT", "SMALLINT", "INT", "BIGINT", "FLOAT", "DOUBLE", "DECIMAL(5,2)"]
TIME_TYPES = ["DATE", "TIMESTAMP", "TIMESTAMP_NTZ"]
NUMBERS = ["tiny", "n", "big", "single", "x", "price", "fine"]
TIMES = ["d", "instant", "clock"]
OTHERS = ["flag", "n", "single", "x", "price", *TIMES]
DATE_FUNCTIONS = (
    "date to_date year quarter month day dayofweek dayofyear weekday weekofyear last_day"
)
TEXT_FUNCTIONS = "length octet_length upper lower trim ltrim rtrim md5 sha1 crc32"


def each(templates: str, *choices: list[str]) -> list[str]:
    """Fills each of some templates, which semicolons separate, with every combination of choices."""
    combinations = list(itertools.product(*choices))
    return [own.strip().format(*one) for own in templates.split(";") for one in combinations]


CASTS = "CAST({0} AS {1}); TRY_CAST({0} AS {1})"
EXPRESSIONS = [
    *each(CASTS, ["time_text"], TIME_TYPES),
    *each(CASTS, ["number_text"], NUMBER_TYPES),
    *each(CASTS, ["flag_text"], ["BOOLEAN"]),
    *each(
        CASTS, ["flag", *NUMBERS], ["BOOLEAN", "INT", "BIGINT", "FLOAT", "DOUBLE", "DECIMAL(5,2)"]
    ),
    *each(CASTS, TIMES, [*TIME_TYPES, "INT", "BOOLEAN"]),
    *each(CASTS, ["flag", "n"], TIME_TYPES),
    *each("CAST({} AS STRING)", ["flag", *NUMBERS, *TIMES]),
    *each(
        "{0}({1})", DATE_FUNCTIONS.split() + ["hour", "minute", "second"], ["mixed_text", *TIMES]
    ),
    *each("{0}({1})", TEXT_FUNCTIONS.split(), ["word", "n"]),
    *each("length({0}); concat({0}, 'a'); word || {0}; substring({0}, 2)", OTHERS),
    *each(
        "{0} LIKE '1%'; {0} RLIKE '0$'; contains({0}, '1'); instr({0}, '1'); replace({0}, '1', '2')",
        ["x"],
    ),
    *each(
        "{0}({1})",
        ["abs", "ceil", "floor", "round", "exp", "isnan", "-", "+"],
        ["mixed_text", *NUMBERS],
    ),
    *each(
        """date_add({0}, 1); date_sub({0}, '1'); add_months({0}, 1); datediff({0}, '2024-1-1');
        trunc({0}, 'MM'); date_trunc('hour', {0}); date_trunc('week', {0}); extract(DAY FROM {0});
        extract(HOUR FROM {0}); date_format({0}, 'yyyy-MM-dd HH'); {0} + INTERVAL 1 DAY;
        {0} - INTERVAL 1 HOUR; {0} + INTERVAL 1 MONTH; {0} > '2024-1-5'; {0} = '2024-01-05 10:11:12';
        {0} BETWEEN '2024' AND '2024-01-05'; {0} IN ('2024-1-5', '2024-01-31'); {0} > '20240101';
        {0} = DATE '2024-1-5'; {0} < TIMESTAMP '2024-1-5 10:12'; {0} + 1; {0} = 19727""",
        ["mixed_text", *TIMES],
    ),
    *each(
        """mixed_text = {0}; {0} < mixed_text; mixed_text <=> {0}; mixed_text IN ({0}, NULL);
        {0} IN ('1', NULL); mixed_text BETWEEN {0} AND {0}; nullif(mixed_text, {0});
        CASE mixed_text WHEN {0} THEN 1 END; coalesce(mixed_text, {0}); if({0} IS NULL, '1', {0});
        CASE WHEN {0} IS NULL THEN '1' ELSE {0} END; greatest(mixed_text, {0})""",
        OTHERS,
    ),
    *each(
        """mixed_text + {0}; {0} * mixed_text; mixed_text / {0}; mixed_text % {0};
        pmod(mixed_text, {0}); pow(mixed_text, {0})""",
        ["1", "2.5", "2e0"],
    ),
    *each(
        "substring('abcde', {0}); date_add(DATE '2024-01-05', {0}); round(1.255, {0})",
        ["mixed_text", "1.5"],
    ),
    *each(
        "NOT {0}; {0} AND true; {0} IS TRUE; if({0}, 1, 2); CASE WHEN {0} THEN 1 END",
        ["flag_text", "n"],
    ),
    *each(
        """{0} = {1}; {0} + {1}; {0} * {1}; {0} / {1}; {0} % {1}; pmod({0}, {1}); least({0}, {1})""",
        ["n", "single", "fine"],
        ["big", "x", "price", "16777217", "0.1"],
    ),
    *each(
        "n = single; n + single; coalesce(n, single); tiny + tiny; tiny + 1; n + 1; n - n; flag = n"
    ),
    *each("d = instant; d < clock; instant = clock; coalesce(d, instant); d - d; d + tiny"),
    *each(
        "exp(x / 7); pow(x, 0.3); pow(price, x); fine * fine; fine * 1000; fine - (n + 1); -fine * 2.5"
    ),
    *each(
        "price * price * price * price * price; (price + 1) * fine; round(price, 1) * fine; ceil(price) * fine"
    ),
    *each(
        "(price % 7) * fine; pmod(price, 7) * fine; mod(n, price); abs(price) * fine; coalesce(price, 0) * fine; if(flag, price, 1) * fine; length(word) * fine"
    ),
    *each(
        "n * 1000; big + 1; n % 7; year(d) * 2000000; length(word) * 2000000000; abs(n); word = 'a' || n"
    ),
    *each("round({0}, 1); round({0}, -1); pow({0}, 2)", ["n", "price", "fine"]),
    *each(
        "word LIKE {0}; word ILIKE {0}; replace(word, {0}, 'b'); instr(word, {0})",
        ["''", "'A%'", "'a'"],
    ),
]


def attempt(projection: Any, row: Any, kind: Any) -> str | None:
    """An answer as text: a date in days, and a timestamp in microseconds."""
    try:
        value = projection.apply(row).get(0, kind)
    except (Py4JJavaError, PySparkException):
        return FAILS
    if value is None:
        return None
    return str(value).lower() if isinstance(value, bool) else str(value)


def main() -> None:
    """Evaluates each expression row by row, without a job, so that one failure hides no other."""
    settings = {
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        "spark.sql.alwaysInlineCommonExpr": "true",
        # This rule would drop a cast to FLOAT inside the cast that widens its answer.
        "spark.sql.optimizer.excludedRules": "org.apache.spark.sql.catalyst.optimizer.SimplifyCasts",
        "spark.sql.session.timeZone": "UTC",
        "spark.ui.enabled": "false",
    }
    spark: Any = SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()
    spark.sparkContext.setLogLevel("OFF")
    logging.disable()
    catalyst = spark._jvm.org.apache.spark.sql.catalyst
    inputs: dict[tuple[str, ...], tuple[Any, list[Any]]] = {}

    def input_of(names: tuple[str, ...]) -> tuple[Any, list[Any]]:
        if names not in inputs:
            texts = list(itertools.product(*(COLUMNS[name][1] for name in names))) or [()]
            schema = ", ".join(f"{name} STRING" for name in (*names, "unused"))
            frame = spark.createDataFrame([(*row, "") for row in texts], schema).coalesce(1)
            casts = [f"CAST({name} AS {COLUMNS[name][0]}) AS {name}" for name in names]
            frame = frame.selectExpr(*casts, "unused").localCheckpoint()
            inputs[names] = frame, list(frame._jdf.queryExecution().executedPlan().executeCollect())
        return inputs[names]

    def select(sql: str, names: tuple[str, ...], is_ansi: bool) -> Any:
        frame, _ = input_of(names)
        spark.conf.set("spark.sql.ansi.enabled", is_ansi)
        return frame.selectExpr(f"{sql} AS answer")._jdf.queryExecution()

    def type_of(sql: str, names: tuple[str, ...], is_ansi: bool) -> str | None:
        try:
            return str(select(sql, names, is_ansi).analyzed().output().head().dataType().sql())
        except PySparkException:
            return None

    def answers(sql: str, names: tuple[str, ...], is_ansi: bool) -> list[str | None]:
        _, rows = input_of(names)
        try:
            plan = select(sql, names, is_ansi).optimizedPlan()
        except PySparkException:
            return [FAILS] * len(rows)
        projection = catalyst.expressions.InterpretedProjection(
            plan.projectList(), plan.child().output()
        )
        kind = plan.output().head().dataType()
        return [attempt(projection, row, kind) for row in rows]

    lines = [{"spark": spark.version, "columns": COLUMNS}]
    for sql in dict.fromkeys(EXPRESSIONS):
        names = tuple(dict.fromkeys(word for word in re.findall(r"\w+", sql) if word in COLUMNS))
        own_type = type_of(sql, names, is_ansi=False) or type_of(sql, names, is_ansi=True)
        kind = WIDEST.get(own_type.split("(")[0], own_type) if own_type else None
        modes = [answers(f"CAST({sql} AS {kind})", names, is_ansi) for is_ansi in (False, True)]
        both = [one if one == other else [one, other] for one, other in zip(*modes, strict=True)]
        lines.append({"sql": sql, "columns": names, "type": kind, "answers": both})
    text = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)
    Path(__file__).with_name("answers.jsonl").write_text(text)


if __name__ == "__main__":
    main()
