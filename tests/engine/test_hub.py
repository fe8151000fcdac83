"""Hub names, against a small imitation of the Hub on loopback."""

import hashlib
import json
import shutil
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
    is_mirror = False
    """A mirror's errors have no header that explains them."""
    status_of_all = None

    def do_HEAD(self):
        if self.path.startswith("/api/"):
            return self.describe()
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
        self.send_response(status := self.status_of_all or status)
        if status == 200 or not self.is_mirror:
            self.send_header("X-Error-Code", code)
            self.send_header("X-Repo-Commit", commit or NEW)
        self.send_header("ETag", f'"{hashlib.sha1(body).hexdigest()}"')
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body

    def describe(self):
        files = [
            {"type": "file", "path": name, "size": len(body), "oid": hashlib.sha1(body).hexdigest()}
            for (_, commit, name), body in FILES.items()
            if commit == NEW
        ]
        model = {
            "id": "acme/model",
            "sha": NEW,
            "siblings": [{"rfilename": f["path"]} for f in files],
        }
        body = json.dumps(files if "/tree/" in self.path else model).encode()
        self.send_response(200)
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


@pytest.fixture
def go_offline(monkeypatch):
    return lambda: monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)


def test_name_and_revision():
    assert read_tokenizer("acme/model").data == b'{"edition": 2}'
    assert read_tokenizer("acme/model@v1").data == b'{"edition": 1}'
    assert read_tokenizer("acme/model@v1").beside("tokenizer_config.json") is None


def test_the_config_comes_from_the_tokenizers_commit(monkeypatch):
    file = read_tokenizer("acme/model")
    monkeypatch.setitem(REVISIONS, "main", OLD)
    assert file.beside("tokenizer_config.json") == b'{"eos_token": "</s>"}'


def test_offline_uses_what_was_downloaded(go_offline):
    read_tokenizer("acme/model")
    go_offline()
    assert read_tokenizer("acme/model").data == b'{"edition": 2}'
    with pytest.raises(TokenizerError, match="cannot be reached"):
        read_tokenizer("acme/other")


@pytest.mark.parametrize("is_mirror", [False, True])
def test_a_file_that_the_model_lacks_is_absent_online_and_then_offline(
    is_mirror, monkeypatch, go_offline
):
    monkeypatch.setattr(Hub, "is_mirror", is_mirror)
    assert read_tokenizer("acme/model").beside("templates/chat.jinja") is None
    go_offline()
    assert read_tokenizer("acme/model").beside("templates/chat.jinja") is None


def test_offline_after_a_snapshot_download(go_offline):
    huggingface_hub.snapshot_download("acme/model")
    go_offline()
    file = read_tokenizer("acme/model")
    assert file.beside("chat_template.jinja") is None
    assert file.beside("tokenizer_config.json") == b'{"eos_token": "</s>"}'


def test_offline_after_the_snapshot_download_of_a_client_that_keeps_no_list(
    go_offline, monkeypatch, tmp_path
):
    monkeypatch.setitem(FILES, ("acme/model", NEW, ".gitattributes"), b"*.bin filter=lfs")
    huggingface_hub.snapshot_download("acme/model")
    shutil.rmtree(tmp_path / "models--acme--model" / "trees")
    monkeypatch.setattr(huggingface_hub, "get_cached_repo_tree", None)
    go_offline()
    assert read_tokenizer("acme/model").beside("chat_template.jinja") is None


@pytest.mark.parametrize("has_list", [False, True])
@pytest.mark.parametrize("fault", ["offline", 403, 507])
def test_a_lost_connection_is_not_a_missing_file(fault, has_list, monkeypatch):
    if has_list:
        huggingface_hub.snapshot_download("acme/model", allow_patterns="tokenizer.json")
    file = read_tokenizer("acme/model")
    with monkeypatch.context() as patch:
        patch.setattr(Hub, "is_mirror", True)
        if fault == "offline":
            patch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
        else:
            patch.setattr(Hub, "status_of_all", fault)
        with pytest.raises(TokenizerError, match=r"cache lacks tokenizer_config\.json"):
            file.beside("tokenizer_config.json")
    assert file.beside("tokenizer_config.json") == b'{"eos_token": "</s>"}'


def test_a_mirror_that_lacks_the_model(monkeypatch):
    monkeypatch.setattr(Hub, "is_mirror", True)
    with pytest.raises(TokenizerError, match="has no such model, revision or tokenizer"):
        read_tokenizer("acme/missing")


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
