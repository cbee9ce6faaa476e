"""A stand-in for Google Cloud Storage on loopback: what gcsfs and TensorStore ask of it."""

import contextlib
import datetime
import itertools
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit


class Store(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Request)
        self.objects, self.uploads = {}, {}  # name: (content, description)
        self.lock, self.generations = threading.Lock(), itertools.count(1)

    def put(self, name, content):
        now = datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%S.%f")[:-3] + "Z"
        about = {"kind": "storage#object", "bucket": "bucket", "name": name, "updated": now}
        about |= {"size": str(len(content)), "generation": str(next(self.generations))}
        self.objects[name] = content, about
        return about

    def handle_error(self, *_):  # a client was killed
        pass


class Request(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with self.server.lock:
            code, content, *headers = self.answer(urlsplit(self.path), body)
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(code)
        for header in [("Content-Length", len(content)), *headers]:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_DELETE = serve

    def answer(self, url, body):
        store, query = self.server, dict(parse_qsl(url.query))
        if url.path.startswith("/batch"):
            names = re.findall(rb"DELETE \S*/o/([^\s?]+)", body)
            gone = [store.objects.pop(unquote(name), None) for name in names]
            parts = (f"--b\n\nHTTP/1.1 {204 if found else 404}\n" for found in gone)
            return (
                200,
                ("".join(parts) + "--b--").encode(),
                ("Content-Type", "multipart/mixed; boundary=b"),
            )
        name = unquote(url.path.partition("/o/")[2]) or query.get("name")
        content, about = store.objects.get(name, (None, {"generation": "0"}))
        if query.get("ifGenerationMatch", about["generation"]) != about["generation"]:
            return 412, {}
        if url.path.startswith("/upload"):
            return self.upload(name, query, body)
        if not name:
            return 200, self.listing(query) if url.path.rstrip("/").endswith("/o") else {
                "name": "bucket"
            }
        if content is None:
            return 404, {"error": {"code": 404, "message": "No such object"}}
        if self.command == "DELETE":
            del store.objects[name]
            return 204, b""
        if query.get("ifGenerationNotMatch") == about["generation"]:
            return 304, b""
        if query.get("alt") != "media":
            return 200, about
        generation = "x-goog-generation", about["generation"]
        if not (wanted := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))):
            return 200, content, generation
        part = content[(first := int(wanted[1])) : int(wanted[2] or len(content)) + 1]
        return (
            206,
            part,
            generation,
            ("Content-Range", f"bytes {first}-{first + len(part) - 1}/{len(content)}"),
        )

    def upload(self, name, query, body):
        store = self.server
        if query["uploadType"] == "media":
            return 200, store.put(name, body)
        if "upload_id" in query:  # in one piece, since the tests' files are small
            return 200, store.put(store.uploads.pop(query["upload_id"]), body)
        store.uploads[number := str(next(store.generations))] = name or json.loads(body)["name"]
        address = f"http://{self.headers['Host']}/upload/storage/v1/b/bucket/o"
        return 200, {}, ("Location", f"{address}?uploadType=resumable&upload_id={number}")

    def listing(self, query):
        prefix, items, folders = query.get("prefix", ""), [], set()
        for name, (_, about) in sorted(self.server.objects.items()):
            if name.startswith(prefix):
                child, slash, _ = name.removeprefix(prefix).partition("/")
                folders.add(f"{prefix}{child}/") if slash and query.get(
                    "delimiter"
                ) else items.append(about)
        return {"kind": "storage#objects", "items": items, "prefixes": sorted(folders)}

    def log_message(self, *_):
        pass


def environment(address):
    """In which every client of Google's goes to `address`, and none looks for credentials."""
    metadata = "GCE_METADATA_ROOT", "GCE_METADATA_HOST", "GCE_METADATA_IP"
    return {
        **dict.fromkeys(["STORAGE_EMULATOR_HOST", "TENSORSTORE_GCS_HTTP_URL"], address),
        **dict.fromkeys(metadata, "127.0.0.1:9"),
        "NO_GCE_CHECK": "true",
        "GOOGLE_APPLICATION_CREDENTIALS": "none.json",  # so that nobody's real key is used
        "GOOGLE_AUTH_TOKEN_FOR_TESTING": "none",
        "FSSPEC_GCS": '{"token": "anon"}',
        "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
        "EPATH_USE_TF": "false",
    }


@contextlib.contextmanager
def serving():
    """The store, and the environment in which a new process reaches it."""
    with Store() as store:
        threading.Thread(target=store.serve_forever, daemon=True).start()
        try:
            yield store, environment(f"http://127.0.0.1:{store.server_port}")
        finally:
            store.shutdown()
