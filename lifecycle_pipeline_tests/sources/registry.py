"""A stand-in for a Schema Registry, written from its REST reference: schemas by id, and by subject and version."""

import base64
import io
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import fastavro

from lifecycle_pipeline_tests.sources.servers import PASSWORD


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = self.path.partition("?")[0]
        if self.headers["Authorization"] != "Basic " + base64.b64encode(f"reader:{PASSWORD}".encode()).decode():
            status, answer = 401, {"error_code": 401, "message": "Unauthorized"}
        elif path in self.server.schemas:
            status, answer = 200, self.server.schemas[path]
        else:
            status, answer = 404, {"error_code": 40403 if path.startswith("/schemas/ids/") else 404}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass


@contextmanager
def registry(schemas):
    """`schemas` are its answers, by path. Gives its URL, with the password as a variable."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.schemas = schemas
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield f"http://reader:${{REGISTRY_PASSWORD}}@127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def framed(number, payload):
    return b"\0" + number.to_bytes(4) + payload


def avro(schema, record):
    fastavro.schemaless_writer(written := io.BytesIO(), schema, record)
    return written.getvalue()
