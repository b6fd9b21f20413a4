"""Downloads, from a mirror on loopback whose announced commit is ahead of its files."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

from assay import InputError
from assay.models.local.hub import download

ANNOUNCED, HELD = "a" * 40, "b" * 40


@pytest.fixture
def files(tmp_path, monkeypatch):
    """What the mirror holds of the model `some/model`."""
    held = {}

    class Mirror(BaseHTTPRequestHandler):
        def do_GET(self):
            path = self.path.partition("?")[0]
            *folder, name = path.split("/")
            status, body = 200, b""
            if path == "/api/models/some/model/revision/main":
                body = json.dumps({"id": "some/model", "sha": ANNOUNCED}).encode()
            elif path == f"/api/models/some/model/tree/{HELD}":
                tree = [
                    {"type": "file", "path": key, "size": len(value), "oid": _oid(value)}
                    for key, value in held.items()
                ]
                body = json.dumps(tree).encode()
            elif folder[-2:] in (["resolve", "main"], ["resolve", HELD]) and name in held:
                body = held[name]
            else:
                status = 404
            self.send_response(status)
            if status == 404 and "resolve" in folder:
                self.send_header("X-Error-Code", "EntryNotFound")
            self.send_header("X-Repo-Commit", HELD)
            self.send_header("ETag", _oid(body))
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        yield held
        server.shutdown()


def _oid(content):
    return hashlib.sha1(content).hexdigest()


@pytest.mark.parametrize("settings", ["config.json", "adapter_config.json"])
def test_the_commit_that_a_mirror_holds_is_taken(files, settings):
    files |= {settings: b"{}", "tokenizer.json": b"[]", "model.safetensors": b"weights"}
    folder = download("some/model", ["*.json"], None)
    assert folder.name == HELD
    assert {path.name for path in folder.iterdir()} == {settings, "tokenizer.json"}
    assert download("some/model", ["*.safetensors"], folder.name) == folder
    assert (folder / "model.safetensors").read_bytes() == b"weights"


def test_a_part_of_the_announced_commit_in_the_cache_is_not_taken_for_the_whole(files, tmp_path):
    files |= {"config.json": b"{}", "tokenizer.json": b"[]"}
    begun = tmp_path / "hub/models--some--model/snapshots" / ANNOUNCED
    begun.mkdir(parents=True)
    (begun / "config.json").write_text("{}")
    assert (download("some/model", ["*.json"], None) / "tokenizer.json").is_file()


def test_what_was_downloaded_opens_offline(files, monkeypatch):
    files["config.json"] = b"{}"
    folder = download("some/model", ["*.json"], None)
    files.clear()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert download("some/model", ["*.json"], None) == folder


def test_a_model_that_the_mirror_lacks_is_named(files):
    with pytest.raises(InputError, match="Cannot find the model 'some/model'"):
        download("some/model", ["*.json"], None)
