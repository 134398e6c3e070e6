"""Gives a table a random history, and keeps in plain Python the rows that it must hold.

The model applies each delete when it is made, so it knows nothing of sequence numbers.
"""

import copy
import itertools
import json
import random
from datetime import UTC, date, datetime
from decimal import Decimal

from builder import Table
from values import children, field, walk

TIMES = [
    datetime.fromisoformat(text)
    for text in [
        "1968-02-29 07:30:00",
        "1969-12-01 00:00:00",
        "1969-12-31 23:00:00",
        "1969-12-31 23:59:59.999999",
        "1970-01-01 00:00:00",
        "2024-01-31 23:59:59.999999",
        "2024-02-01 00:00:00",
        "2024-02-01 00:59:00",
    ]
]
INTS = [-(2**31) + 20, -11, -10, -1, 0, 1, 9, 10, 34, 2**31 - 1]
FLOATS = [float("-inf"), -2.5, 0.0, 0.10000000149011612, 1.5, 1024.0, float("nan")]
POOLS = {
    "int": INTS,
    "long": [*INTS, -(2**40), 2**53 + 1],
    "float": FLOATS,
    "double": [*FLOATS, 0.1],
    "string": ["", "a", "ab", "abc", "abcdef", "abcdzz", "b/c d", "éé", "日本語の文字", "null"],
    "boolean": [False, True],
    "decimal(9, 2)": [Decimal(d) for d in ["-300.00", "-0.01", "0.00", "1.27", "1.28", "14.20"]],
    "date": [date(1900, 3, 1), *sorted({time.date() for time in TIMES})],
    "timestamp": TIMES,
    "timestamptz": [time.replace(tzinfo=UTC) for time in TIMES],
}
DATES = ["identity", "bucket[3]", "year", "month", "day"]
TRANSFORMS = {
    "int": ["identity", "bucket[4]", "truncate[10]", "void"],
    "long": ["identity", "bucket[4]", "truncate[10]"],
    "float": ["identity"],
    "double": ["identity"],
    "string": ["identity", "bucket[3]", "truncate[2]", "void"],
    "boolean": ["identity"],
    "decimal(9, 2)": ["identity", "bucket[3]", "truncate[50]"],
    "date": DATES,
    "timestamp": [*DATES, "hour"],
    "timestamptz": [*DATES, "hour"],
}
WIDER = {"int": "long", "float": "double"}
FLOATING = ("float", "double")
ID = 1
FIELDS = [
    field(ID, "id", "long", required=True),
    field(2, "n", "int"),
    field(3, "s", "string"),
    field(4, "f", "float"),
    field(5, "at", "timestamp"),
    field(6, "zoned", "timestamptz"),
    field(7, "d", "date"),
    field(8, "price", "decimal(9, 2)"),
    field(9, "flag", "boolean"),
    field(10, "point", [field(11, "x", "int"), field(12, "label", "string")]),
]


def cell(row, column):
    """A row is keyed by field id. A struct's own value only says whether it is null."""
    value = row.get(column["id"], column.get("initial-default"))
    return project(row, children(column)) if children(column) and value else value


def project(row, fields):
    return {each["name"]: cell(row, each) for each in fields}


def aliased(fields):
    """The fields under the names that files without ids use."""
    fields = copy.deepcopy(fields)
    for each in walk(fields):
        each["name"] = f"imported_{each['id']}"
    return fields


def name_mapping(fields):
    return [
        {"field-id": each["id"], "names": [f"imported_{each['id']}"]}
        | ({"fields": name_mapping(children(each))} if children(each) else {})
        for each in fields
    ]


class History:
    def __init__(self, folder, seed, commits=10, equality=True):
        self.random = rng = random.Random(seed)
        self.last_version = [1, 2, 3, 2, 3][seed % 5]
        first = rng.randint(1, self.last_version)
        scheme, codec = rng.choice(["file://", "file:", ""]), rng.choice(["deflate", "null"])
        self.table = Table(folder, FIELDS, first, (), scheme, codec)
        self.equality = equality
        self.ids = itertools.count()
        self.rows = {}  # The live rows of each live data file, by position.
        self.removed = []  # Data files that are no longer in the table.
        self.positions = {}  # The positions that have been deleted from each data file.
        self.vector = {}
        self.states = []  # The id, fields and rows of each snapshot.
        for n in range(commits):
            if n in (1, 5):
                self.table.version = min(self.table.version + 1, self.last_version)
            if rng.random() < (0.3 if n else 0.8):
                self.repartition()
            self.commit()
            for _ in range(rng.choice([0, 0, 1, 2])):
                self.evolve()
        self.table.properties["schema.name-mapping.default"] = json.dumps(self.mapping())
        self.path = self.table.save(hint=True, compress=rng.random() < 0.2)

    def mapping(self):
        known = self.table.known
        inner = {each["id"] for s in self.table.schemas for each in children(self.point(s))}
        outer = [each for n, each in known.items() if n not in inner and not children(each)]
        return name_mapping([*outer, field(10, "point", [known[n] for n in sorted(inner)])])

    @staticmethod
    def point(schema):
        return next(each for each in schema["fields"] if children(each))

    def live(self):
        return [row for rows in self.rows.values() for row in rows.values()]

    def columns(self):
        return [each for each in self.table.fields if not children(each)]

    def some(self, items, most):
        items = list(items)
        return self.random.sample(items, min(len(items), self.random.randint(1, most)))

    def repartition(self):
        table, rng = self.table, self.random
        # Format version 1 keeps its fields in place, so its specs only grow here.
        old = table.specs[table.spec] if table.version == 1 else []
        parts = [(part["source-id"], part["transform"]) for part in old]
        if rng.random() < 0.85:
            for column in self.some(self.columns(), 2):
                if column["id"] != ID and column["id"] not in dict(parts):
                    parts.append((column["id"], rng.choice(TRANSFORMS[column["type"]])))
        table.partition_by(parts)

    def evolve(self):
        table, rng = self.table, self.random
        fields = copy.deepcopy(table.fields)
        level = children(self.point({"fields": fields})) if rng.random() < 0.3 else fields
        column = rng.choice([each for each in level if each["id"] != ID])
        sources = {part["source-id"] for part in table.specs[table.spec]}
        number, fresh = max(table.known) + 1, f"c{len(table.schemas)}"
        kind = rng.choice(["int", "string"])
        default = rng.choice([None, *POOLS[kind][2:5]]) if table.version >= 3 else None
        match rng.choice(["rename", "swap", "add", "add", "drop", "replace", "widen", "shuffle"]):
            case "rename":
                column["name"] = fresh
            case "swap":
                other = rng.choice([each for each in level if each["id"] != ID])
                column["name"], other["name"] = other["name"], column["name"]
            case "add":
                level.append(field(number, fresh, kind, default))
            case "drop" | "replace" if column["id"] in sources or children(column):
                return
            case "drop" if len(level) > 2:
                level.remove(column)
            case "replace":
                level.remove(column)
                level.append(field(number, column["name"], kind, default))
            case "widen":
                for each in self.some([each for each in level if str(each["type"]) in WIDER], 2):
                    each["type"] = WIDER[each["type"]]
            case "shuffle":
                rng.shuffle(level)
        table.evolve(fields)

    def commit(self):
        table, rng = self.table, self.random
        self.add, self.remove = [], []
        if self.rows and rng.random() < 0.25:
            self.rewrite()
        if self.equality and table.version > 1 and rng.random() < 0.5:
            # Files that this commit adds are out of an equality delete's reach.
            for _ in range(rng.randint(1, 2)):
                self.delete_equal()
        if not self.rows or rng.random() < 0.75:
            self.append()
        if table.version > 1 and rng.random() < 0.55:
            self.delete_positions()
        snapshot = table.commit(self.add, self.remove, rng.random() < 0.2, rng.random() < 0.7)
        self.states.append((snapshot, table.fields, self.live()))

    def append(self):
        # Few values in a batch give narrow bounds, which filters can then rule out.
        pools = {
            each["id"]: [True, True, None]
            if children(each)
            else self.some([*POOLS[each["type"]], None, None], 3)
            for each in walk(self.table.fields)
        }
        rows = [
            {number: self.random.choice(pool) for number, pool in pools.items()}
            | {ID: next(self.ids)}
            for _ in range(self.random.randint(1, 24))
        ]
        self.write(rows)

    def write(self, rows):
        table, rng = self.table, self.random
        groups = {}
        for row in rows:
            partition = table.partition_of(row)
            groups.setdefault(repr(partition), (partition, []))[1].append(row)
        spec = table.specs[table.spec]
        identities = {part["source-id"] for part in spec if part["transform"] == "identity"}
        for partition, group in groups.values():
            fields, ids = table.fields, rng.random() < 0.85
            if rng.random() < 0.4:
                fields = [each for each in fields if each["id"] not in identities]
            fields = fields if ids else aliased(fields)
            file = table.data_file(
                [project(row, fields) for row in group],
                partition,
                fields,
                ids,
                metrics=rng.random() < 0.8,
                row_group_size=rng.choice([3, 100]),
            )
            self.rows[file] = dict(enumerate(group))
            self.add.append(file)

    def rewrite(self):
        """Removes data files, and sometimes writes their live rows again."""
        rows = []
        for file in self.some(self.rows, 3):
            rows += self.rows.pop(file).values()
            self.removed.append(file)
            self.remove.append(file)
            if file in self.vector:
                self.remove.append(self.vector.pop(file))
        if self.random.random() < 0.7:
            defaults = {each["id"]: each.get("initial-default") for each in walk(self.table.fields)}
            self.write([defaults | row for row in rows])

    def delete_positions(self):
        table, rng = self.table, self.random
        deletes = {}
        for file in self.some(self.rows, 5):
            deletes[file] = set(self.some(range(file.entry["record_count"]), 3))
            self.positions.setdefault(file, set()).update(deletes[file])
            self.rows[file] = {n: r for n, r in self.rows[file].items() if n not in deletes[file]}
        if table.version >= 3:
            self.remove += [self.vector[file] for file in deletes if file in self.vector]
            vectors = table.vectors({file: self.positions[file] for file in deletes})
            self.vector.update(zip(deletes, vectors, strict=True))
            self.add += vectors
            return
        deletes |= {file: {0} for file in self.some(self.removed, 2)}
        groups = {}
        for file, positions in deletes.items():
            groups.setdefault((file.spec, repr(file.partition)), {})[file] = positions
        for group in groups.values():
            referenced, metrics = rng.random() < 0.5, rng.random() < 0.6
            self.add.append(table.position_deletes(group, referenced, metrics=metrics))

    def delete_equal(self):
        table, rng = self.table, self.random
        older = [file for file, rows in self.rows.items() if rows and file not in self.add]
        if not older:
            return
        keys = self.some([each for each in self.columns() if each["type"] not in FLOATING], 2)
        beside = rng.choice(older)
        parts = table.specs[beside.spec]
        everywhere = rng.random() < 0.4 or all(part["transform"] == "void" for part in parts)
        doomed = self.some(self.rows[beside].values(), 2)
        wanted = [project(row, keys) for row in doomed]
        for file in older:
            if everywhere or repr((file.spec, file.partition)) == repr(
                (beside.spec, beside.partition)
            ):
                rows = self.rows[file].items()
                self.rows[file] = {n: r for n, r in rows if project(r, keys) not in wanted}
        # A delete file may hold whole rows, of which only the keys count.
        fields = table.fields if rng.random() < 0.3 else keys
        self.add.append(
            table.equality_deletes(
                [project(row, fields) for row in doomed],
                [key["id"] for key in keys],
                None if everywhere else beside,
                fields,
                metrics=rng.random() < 0.7,
            )
        )
