"""A model hub on the loopback interface that can be told to misbehave."""

import hashlib
import json
import ssl
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

MODEL = "acme/tiny"
PAGE_FILES = 8


def git_hash(content):
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def is_large(name):
    return name.endswith((".safetensors", ".bin", ".onnx", ".gguf"))


def etag(name, content):
    return hashlib.sha256(content).hexdigest() if is_large(name) else git_hash(content)


@dataclass
class Request:
    method: str
    path: str
    token: str | None
    range: str | None


class Exchange(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.route = unquote(urlsplit(self.path).path)
        seen = Request(self.command, self.route, self.headers["Authorization"], self.headers["Range"])
        self.server.requests.append(seen)
        self.server.answer(self)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", headers=None, cut_at=None):
        """With `cut_at`, promises the whole body, sends that many bytes and hangs up."""
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body[:cut_at])
        if cut_at is not None:
            self.close_connection = True

    def reply_range(self, content, headers=None, cut_at=None):
        if not self.headers["Range"]:
            return self.reply(200, content, headers, cut_at)
        start, stop = self.headers["Range"].removeprefix("bytes=").split("-")
        first, last = int(start), min(int(stop or len(content)), len(content) - 1)
        span = {"Content-Range": f"bytes {first}-{last}/{len(content)}"}
        self.reply(206, content[first : last + 1], {**span, **(headers or {})}, cut_at)


class Server(ThreadingHTTPServer):
    """Records requests and passes them to `answer`. Speaks TLS if given a PEM file with its key."""

    def __init__(self, answer, certificate=None):
        super().__init__(("127.0.0.1", 0), Exchange)
        self.answer = answer
        self.requests = []
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self.server_port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class MockHub(Server):
    """Serves MODEL. Like the real hub, it redirects large files to `cdn` and small ones to itself.

    `faults[NAME]` lists functions of (exchange, content), each of which answers one GET of the file NAME
    in place of the hub. The name "api" stands for the API.
    """

    def __init__(self, certificate=None):
        super().__init__(self.route, certificate)
        self.cdn = Server(self.serve_cdn)
        self.commits, self.refs, self.faults = {}, {}, {}
        self.redirects = True
        self.gated = False
        self.token = None  # Needed for files if gated, else for everything.
        self.edit_entry = lambda entry: entry

    def __exit__(self, *details):
        self.cdn.__exit__(*details)
        super().__exit__(*details)

    def publish(self, files, ref="main"):
        commit = git_hash(repr(files).encode())
        self.commits[commit], self.refs[ref] = files, commit
        return commit

    def downloads(self):
        """The files asked for so far, in order."""
        asked = [r.path for r in self.requests if r.method == "GET" and "/resolve/" in r.path]
        return [path.split("/", 5)[5] for path in asked]

    def misbehave(self, name, exchange, content):
        pending = self.faults.get(name) if exchange.command == "GET" else None
        if pending:
            pending.pop(0)(exchange, content)
            return True
        return False

    def route(self, exchange):
        path = exchange.route
        is_api = path.startswith("/api/models/")
        if is_api and self.misbehave("api", exchange, b""):
            return
        allowed = self.token is None or exchange.headers["Authorization"] == f"Bearer {self.token}"
        _, found, rest = path.partition(f"/{MODEL}/")
        if not found or not (allowed or self.gated):
            return exchange.reply(401, headers={"X-Error-Code": "RepoNotFound"})
        if not allowed and not is_api:
            return exchange.reply(401, headers={"X-Error-Code": "GatedRepo"})
        action, _, rest = rest.partition("/")
        revision, _, name = (rest, "", "") if is_api else rest.partition("/")
        commit = self.refs.get(revision, revision)
        if commit not in self.commits:
            return exchange.reply(404, headers={"X-Error-Code": "RevisionNotFound"})
        if action == "revision":
            return exchange.reply(200, json.dumps({"id": MODEL, "sha": commit}).encode())
        if action == "tree":
            return self.serve_tree(exchange, commit)
        self.serve_file(exchange, commit, name, redirect=self.redirects and action == "resolve")

    def serve_tree(self, exchange, commit):
        entries = [{"type": "directory", "path": "onnx", "oid": commit, "size": 0}]
        for name, content in self.commits[commit].items():
            entry = {"type": "file", "path": name, "size": len(content), "oid": git_hash(content)}
            if is_large(name):
                entry["lfs"] = {"oid": etag(name, content), "size": len(content), "pointerSize": 134}
            entries.append(self.edit_entry(entry))
        first = int(parse_qs(urlsplit(exchange.path).query).get("cursor", [0])[0])
        end = first + PAGE_FILES
        link = {"Link": f'<{self.url}{exchange.route}?cursor={end}>; rel="next"'}
        exchange.reply(200, json.dumps(entries[first:end]).encode(), link if end < len(entries) else {})

    def serve_file(self, exchange, commit, name, redirect):
        headers = {"X-Repo-Commit": commit}
        content = self.commits[commit].get(name)
        if content is None:
            return exchange.reply(404, headers={**headers, "X-Error-Code": "EntryNotFound"})
        tag = f'"{etag(name, content)}"'
        if redirect and is_large(name):
            headers |= {"X-Linked-Etag": tag, "X-Linked-Size": len(content)}
            exchange.reply(302, b"Found", {**headers, "Location": f"{self.cdn.url}/{commit}/{quote(name)}"})
        elif redirect:
            exchange.reply(307, b"Moved", {**headers, "Location": f"/{MODEL}/cached/{commit}/{quote(name)}"})
        elif not self.misbehave(name, exchange, content):
            exchange.reply_range(content, {**headers, "ETag": tag})

    def serve_cdn(self, exchange):
        _, commit, name = exchange.route.split("/", 2)
        content = self.commits[commit][name]
        if not self.misbehave(name, exchange, content):
            exchange.reply_range(content, {"ETag": '"not-the-hash"'})
