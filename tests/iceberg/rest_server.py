"""A REST catalog on loopback, over PyIceberg's SQL catalog."""

import json
import threading
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

from pyiceberg import exceptions
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table import CommitTableRequest

STATUSES = {
    exceptions.NoSuchNamespaceError: 404,
    exceptions.NoSuchTableError: 404,
    exceptions.CommitFailedException: 409,
    exceptions.NamespaceAlreadyExistsError: 409,
    exceptions.NamespaceNotEmptyError: 409,
    exceptions.TableAlreadyExistsError: 409,
}


@dataclass
class Request:
    method: str
    path: list[str]
    query: dict[str, list[str]]
    headers: Message
    body: bytes

    @property
    def is_commit(self):
        return self.method == "POST" and self.path[-2] == "tables" and len(self.path) == 6


def failure(status, message, kind="RESTException"):
    return status, {"error": {"message": message, "type": kind, "code": status}}


def page(request, member, items):
    """One item of a listing, if the client asks for pages."""
    if "pageToken" not in request.query:
        return 200, {member: items}
    at = int(request.query["pageToken"][0] or 0)
    after = str(at + 1) if at + 1 < len(items) else None
    return 200, {member: items[at : at + 1], "next-page-token": after}


def loaded(table, is_staged=False):
    location = None if is_staged else table.metadata_location
    return 200, {
        "metadata-location": location,
        "metadata": json.loads(table.metadata.model_dump_json()),
    }


class Server(ThreadingHTTPServer):
    """A test may replace `answer`, which gives a status, a body and any headers, or None to hang up."""

    def __init__(self, catalog):
        super().__init__(("127.0.0.1", 0), Handler)
        self.catalog, self.answer = catalog, self.serve
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def serve(self, request):
        try:
            return self.route(request)
        except tuple(STATUSES) as error:
            return failure(STATUSES[type(error)], str(error), type(error).__name__)

    def route(self, request):
        catalog, body = self.catalog, json.loads(request.body or "{}")
        if request.path == ["v1", "config"]:
            return 200, {"defaults": {}, "overrides": {"prefix": "lake"}}
        assert request.path[:2] == ["v1", "lake"], request.path
        match [request.method, *request.path[2:]]:
            case ["GET", "namespaces"]:
                parent = tuple(request.query.get("parent", []))
                return page(request, "namespaces", catalog.list_namespaces(parent))
            case ["POST", "namespaces"]:
                catalog.create_namespace(tuple(body["namespace"]))
                return 200, body
            case ["GET" | "HEAD", "namespaces", space]:
                properties = catalog.load_namespace_properties(space)
                return 200, {"namespace": [space], "properties": properties}
            case ["DELETE", "namespaces", space]:
                catalog.drop_namespace(space)
            case ["GET", "namespaces", space, "tables"]:
                names = [
                    {"namespace": [space], "name": own} for _, own in catalog.list_tables(space)
                ]
                return page(request, "identifiers", names)
            case ["POST", "namespaces", space, "tables"]:
                return self.create((space, body["name"]), body)
            case ["GET" | "HEAD", "namespaces", space, "tables", name]:
                return loaded(catalog.load_table((space, name)))
            case ["POST", "namespaces", space, "tables", name]:
                return self.commit(body | {"identifier": {"namespace": [space], "name": name}})
            case ["DELETE", "namespaces", space, "tables", name]:
                catalog.drop_table((space, name))
            case ["POST", "transactions", "commit"]:
                (change,) = body["table-changes"]
                self.commit(change)
            case ["POST", "tables", "rename"]:
                ends = [body["source"], body["destination"]]
                catalog.rename_table(*[(*own["namespace"], own["name"]) for own in ends])
            case _:
                return failure(400, f"no route for {request.path}")
        return 204, b""

    def create(self, name, body):
        is_staged = body.get("stage-create")
        create = self.catalog._create_staged_table if is_staged else self.catalog.create_table
        spec = PartitionSpec.model_validate(body.get("partition-spec") or {"fields": []})
        schema, properties = Schema.model_validate(body["schema"]), body.get("properties") or {}
        return loaded(
            create(name, schema, body.get("location"), spec, properties=properties), is_staged
        )

    def commit(self, body):
        commit = CommitTableRequest.model_validate(body)
        name = (*commit.identifier.namespace.root, commit.identifier.name)
        table = self.catalog._create_staged_table(name, Schema())
        return loaded(self.catalog.commit_table(table, commit.requirements, commit.updates))


class Handler(BaseHTTPRequestHandler):
    def respond(self):
        url = urlsplit(self.path)
        path = [unquote(part) for part in url.path.strip("/").split("/")]
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        query = parse_qs(url.query, keep_blank_values=True)
        answer = self.server.answer(Request(self.command, path, query, self.headers, body))
        if answer is None:
            return
        status, body, *headers = answer
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in [("Content-Length", len(body)), *headers]:
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_GET = do_HEAD = do_POST = do_DELETE = respond

    def log_message(self, *_):
        pass
