"""A web server and a Hugging Face Hub, on loopback, that fail on request."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit


class WebServer:
    """Serves `files`. Each entry of `faults` spoils one reply: a status, or "cut"."""

    def __init__(self):
        self.files = {}
        self.redirects = {}
        self.faults = []
        self.ranges = True
        self.etags = True
        self.requests = []
        self.bytes_sent = 0
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.owner = self
        self._server.handle_error = lambda *_: None  # A client may hang up mid-reply.
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def answer(self, path, request):
        if path in self.redirects:
            return 302, {"Location": self.redirects[path]}, b""
        return self.file(self.files.get(path), request)

    def file(self, body, request):
        if body is None:
            return 404, {"X-Error-Code": "EntryNotFound"}, b""
        headers = {"ETag": f'"{hashlib.sha1(body).hexdigest()}"'} if self.etags else {}
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers.get("Range", ""))
        if not (asked and self.ranges):
            return 200, headers, body
        start = int(asked[1])
        if start >= len(body):
            return 416, {}, b""
        piece = body[start : int(asked[2] or len(body)) + 1]
        headers["Content-Range"] = f"bytes {start}-{start + len(piece) - 1}/{len(body)}"
        return 206, headers, piece


class Hub(WebServer):
    """Holds the dataset "owner/corpus"."""

    def __init__(self):
        super().__init__()
        self.downloads = None
        """Another server to redirect to. At most `allowed` requests are, if that is set."""
        self.resolved, self.allowed = 0, None
        self._commits = {}
        self._branches = {}

    def commit(self, files, branch="main"):
        sha = hashlib.sha1(repr((self.url, files)).encode()).hexdigest()
        self._commits[sha], self._branches[branch] = files, sha
        return sha

    def answer(self, path, request):
        found = re.fullmatch(
            r"(?:/api)?/datasets/owner/corpus(?:/(revision|tree|resolve|paths-info)/([^/]+)/?(.*))?",
            path,
        )
        if not found:
            return 404, {"X-Error-Code": "RepoNotFound"}, b""
        action, revision, inside = found.groups()
        sha = self._branches.get(revision or "main", revision)
        if sha not in self._commits:
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        files = self._commits[sha]
        if action == "resolve" and self.downloads and request.command == "GET":
            self.resolved += 1
            if self.allowed is not None and self.resolved > self.allowed:
                return 429, {"RateLimit": '"resolvers";r=0;t=240'}, b""
            self.downloads.files[f"/{sha}/{inside}"] = files.get(inside)
            return 302, {"Location": f"{self.downloads.url}/{sha}/{inside}"}, b""
        if action == "resolve":
            status, headers, body = self.file(files.get(inside), request)
            return status, {**headers, "X-Repo-Commit": sha}, body
        items = _tree(files)
        if action == "tree":
            if inside and inside not in items:
                return self.file(None, request)
            prefix = f"{inside}/".lstrip("/")
            deep = "recursive=true" in request.path.lower()
            names = [
                n for n in items if n.startswith(prefix) and (deep or "/" not in n[len(prefix) :])
            ]
            reply = [items[name] for name in names]
        elif action == "paths-info":
            form = parse_qs(request.rfile.read(int(request.headers["Content-Length"])).decode())
            reply = [items[name] for name in form["paths"] if name in items]
        else:
            reply = {
                "id": "owner/corpus",
                "sha": sha,
                "siblings": [{"rfilename": n} for n in files],
            }
        return 200, {"Content-Type": "application/json"}, json.dumps(reply).encode()


def _tree(files):
    items = {}
    for name, body in files.items():
        for slash in re.finditer("/", name):
            folder = name[: slash.start()]
            items[folder] = {"type": "directory", "path": folder, "oid": "0" * 40}
        digest = hashlib.sha1(body).hexdigest()
        items[name] = {"type": "file", "path": name, "size": len(body), "oid": digest}
    return items


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server.owner
        server.requests.append((self.path, self.headers))
        fault = server.faults.pop(0) if server.faults else None
        if isinstance(fault, int):
            status, headers, body = fault, {}, b""
        else:
            status, headers, body = server.answer(unquote(urlsplit(self.path).path), self)
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            server.bytes_sent += len(body)
            self.wfile.write(body[: len(body) // 2] if fault == "cut" else body)

    do_HEAD = do_POST = do_GET

    def log_message(self, *_):
        pass
