"""The REST catalog: its operations, its kinds of credentials, and commits that go wrong."""

import re
import time
from pathlib import Path
from urllib.parse import parse_qs

import pyarrow as pa
import pytest
from pyiceberg.catalog.rest import RestCatalog

import shell
from builder import Table
from lake import connect_duckdb
from rest_server import Server, failure
from shell import ids
from values import field

CREATE = "CREATE TABLE ice.n.t AS SELECT value AS id FROM range(3)"


@pytest.fixture
def server(lake):
    """Has Weir reach the catalog of `lake` through a server."""
    with Server(lake.catalog) as server:
        attach(lake, server)
        yield server
        server.shutdown()


def attach(lake, server, options=""):
    lake.attach = f"ATTACH '{server.url}' AS ice (TYPE iceberg{options});"


def at_first_commit(server, answer):
    """Has `answer` take the next commit. Returns a list that gains every commit."""
    commits = []

    def intercept(request):
        if request.is_commit:
            commits.append(request)
        is_first = request.is_commit and len(commits) == 1
        return answer(request) if is_first else server.serve(request)

    server.answer = intercept
    return commits


def test_three_engines_share_a_table(lake, server):
    lake.run(CREATE, "ALTER TABLE ice.n.t SET TBLPROPERTIES ('comment' = 'shared')")
    RestCatalog("rest", uri=server.url).load_table("n.t").append(pa.table({"id": [3]}))
    connect_duckdb().execute(
        f"""ATTACH '' AS ice (TYPE iceberg, ENDPOINT '{server.url}', AUTHORIZATION_TYPE 'none');
            INSERT INTO ice.n.t VALUES (4)"""
    )
    lake.run("DELETE FROM ice.n.t WHERE id = 0", "UPDATE ice.n.t SET id = 9 WHERE id = 4")
    lake.check(ids(1, 2, 3, 9))
    lake.maintain()
    lake.check(ids(1, 2, 3, 9))


def test_listings_take_every_page(lake, server):
    tables = [f"ice.{space}.{name}" for space in "mn" for name in "abc"]
    lake.run("CREATE SCHEMA ice.m", *(f"CREATE TABLE {name} (id INT)" for name in tables))
    lake.run("DROP TABLE ice.m.a", "ALTER TABLE ice.n.a RENAME TO ice.n.d")
    listed = re.findall(r"^ice,(\w,\w),", lake.run("SHOW TABLES"), re.MULTILINE)
    assert sorted(listed) == ["m,b", "m,c", "n,b", "n,c", "n,d"]


def test_a_token_is_sent_and_never_shown(lake, server):
    def guard(request):
        given = request.headers["Authorization"]
        return server.serve(request) if given == "Bearer right" else failure(401, f"bad {given}")

    server.answer = guard
    attach(lake, server, ", TOKEN 'right'")
    lake.run(CREATE)
    attach(lake, server, ", TOKEN 'mistyped-secret'")
    done = shell.run(lake.attach)
    assert "401" in done.stderr and "mistyped-secret" not in done.stderr


def test_an_oauth2_token_is_replaced_when_it_is_refused(lake, server):
    grants, uses = [], []

    def guard(request):
        if request.path == ["v1", "oauth", "tokens"]:
            grants.append(parse_qs(request.body.decode()))
            uses.clear()
            return 200, {"access_token": f"t{len(grants)}", "token_type": "bearer"}
        uses.append(request)
        is_good = request.headers["Authorization"] == f"Bearer t{len(grants)}" and len(uses) <= 2
        return server.serve(request) if is_good else failure(401, "expired")

    server.answer = guard
    attach(lake, server, ", CLIENT_ID 'me', CLIENT_SECRET 'a&b'")
    lake.run(CREATE, "INSERT INTO ice.n.t VALUES (3)")
    lake.check(ids(0, 1, 2, 3))
    assert len(grants) > 2 and grants[0]["client_secret"] == ["a&b"]


def test_requests_are_signed_with_sigv4(lake, server):
    signed = []
    server.answer = lambda own: signed.append(own.headers["Authorization"]) or server.serve(own)
    keys = f"aws_access_key_id 'id', aws_secret_access_key 'key', aws_endpoint '{server.url}'"
    attach(
        lake, server, f", SIGV4_REGION 'eu-west-1', SIGV4_SERVICE 'glue', {keys}, allow_http 'true'"
    )
    lake.run(CREATE)
    scope = r"AWS4-HMAC-SHA256 Credential=id/\d{8}/eu-west-1/glue/aws4_request, .*Signature=\w{64}"
    assert signed and all(re.fullmatch(scope, own) for own in signed)


def test_vended_credentials_are_renewed_and_stay_with_their_table(lake, server):
    tables, vended, used = {}, [], set()
    for name in ["a", "b"]:
        table = Table(lake.folder / name, [field(1, "id", "long")], scheme="s3://bucket")
        table.commit([table.data_file({"id": [1, 2]})])
        tables[name] = table

    def load(name):
        vended.append(name)
        table = tables[name]
        keys = {"s3.access-key-id": f"{name}{len(vended)}", "s3.secret-access-key": "secret"}
        keys["s3.session-token-expires-at-ms"] = str(int(time.time() * 1000) + 300)
        return 200, {
            "metadata-location": f"s3://bucket{table.folder}/metadata/v1.metadata.json",
            "metadata": table.metadata(),
            "config": {"s3.endpoint": server.url, "s3.region": "us-east-1"},
            "storage-credentials": [{"prefix": f"s3://bucket{table.folder}", "config": keys}],
        }

    def read(request):
        path = Path("/", *request.path[1:])
        key = re.search(r"Credential=(\w+)/", request.headers["Authorization"])[1]
        used.add((path.relative_to(lake.folder).parts[0], key))
        time.sleep(0.15)
        content, stamp = path.read_bytes(), ("Last-Modified", "Wed, 31 Jan 2024 12:00:00 GMT")
        if "Range" not in request.headers:
            return 200, content, stamp
        first, last = request.headers["Range"].removeprefix("bytes=").split("-")
        part = (
            content[int(first) : int(last or len(content)) + 1] if first else content[-int(last) :]
        )
        start = int(first or len(content) - len(part))
        span = f"bytes {start}-{start + len(part) - 1}/{len(content)}"
        return 206, part, stamp, ("Content-Range", span)

    def answer(request):
        match request.path:
            case ["bucket", *_]:
                return read(request)
            case [*_, "tables", name] | [*_, "tables", name, "credentials"]:
                return load(name)
        return server.serve(request)

    server.answer = answer
    keys = f"aws_access_key_id 'own', aws_secret_access_key 'key', aws_endpoint '{server.url}'"
    attach(lake, server, f", {keys}, aws_allow_http 'true'")
    assert lake.rows("SELECT sum(id) AS id FROM ice.n.a JOIN ice.n.b USING (id)") == ids(3)
    assert all(key.startswith(name) for name, key in used), used
    assert len(used) > 2


@pytest.mark.parametrize("answer", [None, failure(504, "timed out")])
@pytest.mark.parametrize("has_landed", [True, False])
def test_a_commit_with_an_unknown_outcome_lands_once(lake, server, answer, has_landed):
    lake.run(CREATE)
    at_first_commit(server, lambda request: (has_landed and server.serve(request), answer)[1])
    lake.run("INSERT INTO ice.n.t VALUES (3)")
    lake.check(ids(0, 1, 2, 3))


def test_a_commit_that_lands_after_it_was_given_up(lake, server):
    lake.run(CREATE)
    held, loads = [], []

    def delay(request):
        if request.is_commit and not held:
            held.append(request)
            lake.table().transaction().set_properties(comment="moved on").commit_transaction()
            return None
        loads.extend(held)
        if len(loads) == 2:
            assert server.serve(held[0])[0] == 200
        return server.serve(request)

    server.answer = delay
    lake.run("UPDATE ice.n.t SET id = id + 10")
    lake.check(ids(10, 11, 12))


def test_a_table_that_is_swapped_during_a_commit_keeps_its_files(lake, server):
    lake.run(CREATE, "CREATE TABLE ice.n.other (id BIGINT)")

    def swap(request):
        server.serve(request)
        lake.catalog.rename_table("n.t", "n.old")
        lake.catalog.rename_table("n.other", "n.t")

    at_first_commit(server, swap)
    lake.refused("INSERT INTO ice.n.t VALUES (3)", "may or may not")
    lake.check(ids(0, 1, 2, 3), "old")


def test_a_lost_race_is_retried_with_the_same_data(lake, server):
    lake.run(CREATE)

    def overtake(request):
        lake.table().append(pa.table({"id": [7]}))
        return server.serve(request)

    commits = at_first_commit(server, overtake)
    lake.run("INSERT INTO ice.n.t VALUES (3)")
    lake.check(ids(0, 1, 2, 3, 7))
    assert len(commits) == 2
    assert len(list(lake.folder.rglob("*.parquet"))) == len(lake.files())


@pytest.mark.parametrize(
    ("statement", "rival", "rows"),
    [
        ("DELETE FROM ice.n.t WHERE id = 1", "DELETE FROM ice.n.t WHERE id = 2", [0, 3]),
        ("DELETE FROM ice.n.t WHERE id = 1", "INSERT INTO ice.n.t VALUES (1)", [0, 2, 3]),
        ("DELETE FROM ice.n.t WHERE id = 1", "OPTIMIZE ice.n.t", [0, 2, 3]),
        ("UPDATE ice.n.t SET id = 9 WHERE id = 1", "DELETE FROM ice.n.t WHERE id = 1", [0, 2, 3]),
        ("OPTIMIZE ice.n.t", "DELETE FROM ice.n.t WHERE id = 1", [0, 2, 3]),
        ("OPTIMIZE ice.n.t", "OPTIMIZE ice.n.t", [0, 1, 2, 3]),
        ("INSERT OVERWRITE ice.n.t VALUES (9)", "INSERT INTO ice.n.t VALUES (8)", [9]),
        (
            "INSERT INTO ice.n.t SELECT max(id) + 1 FROM ice.n.t",
            "INSERT INTO ice.n.t VALUES (4)",
            [0, 1, 2, 3, 4, 5],
        ),
    ],
)
def test_a_statement_that_is_overtaken_comes_second(lake, server, statement, rival, rows):
    lake.run(CREATE, "INSERT INTO ice.n.t VALUES (3)")
    commits = at_first_commit(server, lambda request: (lake.run(rival), server.serve(request))[1])
    lake.run(statement)
    lake.check(ids(*rows))
    assert len(commits) >= 2


def test_a_rejected_commit(lake, server):
    lake.run(CREATE)
    at_first_commit(server, lambda _: failure(403, "only readers here"))
    lake.refused("DELETE FROM ice.n.t WHERE id = 1", "n/t", "only readers here")
    lake.check(ids(0, 1, 2))


def test_a_catalog_that_stops_answering(lake, server):
    server.answer = lambda request: server.serve(request) if "config" in request.path else None
    lake.refused("SELECT * FROM ice.n.t", "n.t", "did not answer")
