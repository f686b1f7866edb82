"""A stand-in for WebHDFS, over a local folder.

Like an old HttpFS gateway, it knows neither open files nor the options of a rename. Its data node
gives the statuses in `failures` first.
"""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit


def _status(path, suffix=""):
    info, kind = path.stat(), "DIRECTORY" if path.is_dir() else "FILE"
    return {"pathSuffix": suffix, "type": kind, "length": info.st_size, "modificationTime": int(info.st_mtime * 1000)}


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        path = self.server.root / unquote(url.path).removeprefix("/webhdfs/v1").lstrip("/")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if query["op"] in ("OPEN", "CREATE") and "datanode" not in query:
            return self.send(307, b"", Location=f"http://{self.headers['Host']}{self.path}&datanode=1")
        if "datanode" in query and self.server.failures:
            return self.send(self.server.failures.pop(), {"RemoteException": {"exception": "IOException"}})
        if not hasattr(self, query["op"].lower()):
            return self.send(400, {"RemoteException": {"exception": "IllegalArgumentException", "message": "op"}})
        try:
            return self.send(200, getattr(self, query["op"].lower())(path, query, body))
        except FileNotFoundError:
            return self.send(404, {"RemoteException": {"exception": "FileNotFoundException", "message": url.path}})

    do_GET = do_PUT = do_POST = do_DELETE = answer

    def send(self, status, content, **headers):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass

    def getfilestatus(self, path, *_):
        return {"FileStatus": _status(path)}

    def liststatus(self, path, *_):
        found = [_status(path)] if path.is_file() else [_status(each, each.name) for each in path.iterdir()]
        return {"FileStatuses": {"FileStatus": found}}

    def open(self, path, *_):
        return path.read_bytes()

    def create(self, path, _, body):
        path.write_bytes(body)
        return b""

    def mkdirs(self, path, *_):
        path.mkdir(parents=True, exist_ok=True)
        return {"boolean": True}

    def rename(self, path, query, _):
        target = self.server.root / query["destination"].lstrip("/")
        return {"boolean": not target.exists() and bool(path.rename(target))}

    def delete(self, path, *_):
        return {"boolean": path.exists() and not path.unlink()}


@contextmanager
def webhdfs(root, failures=()):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.root, server.failures = root, failures
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
