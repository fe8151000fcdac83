"""Hub names, against a small imitation of the Hub on loopback."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub.constants
import pytest

from tokshard.engine.files import read_tokenizer
from tokshard.errors import TokenizerError

OLD, NEW = "a" * 40, "b" * 40
REVISIONS = {"main": NEW, "v1": OLD, OLD: OLD, NEW: NEW}
FILES = {
    ("acme/model", OLD, "tokenizer.json"): b'{"edition": 1}',
    ("acme/model", NEW, "tokenizer.json"): b'{"edition": 2}',
    ("acme/model", NEW, "tokenizer_config.json"): b'{"eos_token": "</s>"}',
}


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        repository, _, rest = self.path[1:].partition("/resolve/")
        revision, _, name = rest.partition("/")
        commit = REVISIONS.get(revision)
        body = FILES.get((repository, commit, name), b"")
        if repository == "acme/gated":
            status, code = 403, "GatedRepo"
        elif repository not in ("acme/model", "acme/slow-only"):
            status, code = 404, "RepoNotFound"
        elif not commit:
            status, code = 404, "RevisionNotFound"
        else:
            status, code = (200, "") if body else (404, "EntryNotFound")
        self.send_response(status)
        self.send_header("X-Error-Code", code)
        self.send_header("X-Repo-Commit", commit or NEW)
        self.send_header("ETag", f'"{hashlib.sha1(body).hexdigest()}"')
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        endpoint = f"http://127.0.0.1:{server.server_port}"
        settings = {
            "ENDPOINT": endpoint,
            "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path),
            "HF_HUB_OFFLINE": False,
        }
        for name, value in settings.items():
            monkeypatch.setattr(huggingface_hub.constants, name, value)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield
        server.shutdown()


def test_name_and_revision():
    assert read_tokenizer("acme/model").data == b'{"edition": 2}'
    assert read_tokenizer("acme/model@v1").data == b'{"edition": 1}'
    assert read_tokenizer("acme/model@v1").beside("tokenizer_config.json") is None


def test_the_config_comes_from_the_tokenizers_commit(monkeypatch):
    file = read_tokenizer("acme/model")
    monkeypatch.setitem(REVISIONS, "main", OLD)
    assert file.beside("tokenizer_config.json") == b'{"eos_token": "</s>"}'


def test_offline_uses_what_was_downloaded(monkeypatch):
    read_tokenizer("acme/model")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert read_tokenizer("acme/model").data == b'{"edition": 2}'
    with pytest.raises(TokenizerError, match="cannot be reached"):
        read_tokenizer("acme/other")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("acme/missing", "no such file, folder or Hub model"),
        ("acme/model@v9", "no such revision"),
        ("acme/gated", "gated"),
        ("acme/slow-only", "has no tokenizer.json"),
    ],
)
def test_failures_name_their_cause(name, message):
    with pytest.raises(TokenizerError, match=f"{name}: .*{message}"):
        read_tokenizer(name)
