import json
import logging
import os
import uuid
from contextlib import contextmanager

import pytest

from lifecycle_pipeline_tests.sources import java_servers, servers
from lifecycle_pipeline_tests.sources.feeds import Feed, row
from lifecycle_pipeline_tests.sources.hdfs_folder import HdfsFolder


def s3_resource(monkeypatch):
    """Of the local server. The environment names no other."""
    import boto3

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    endpoint = java_servers.once(servers.s3)
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    settings = {"ENDPOINT_URL": endpoint, "ACCESS_KEY_ID": "dummy", "SECRET_ACCESS_KEY": "dummy-secret"}
    settings |= {"EC2_METADATA_DISABLED": "true", "DEFAULT_REGION": "us-east-1"}
    settings |= {"CONFIG_FILE": os.devnull, "SHARED_CREDENTIALS_FILE": os.devnull}
    for name, value in settings.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    return boto3.Session().resource("s3", endpoint_url=endpoint)


class Files(Feed):
    def definitions(self):
        found = super().definitions()
        found["datasets"]["d"]["input"] = {"max_rejected": 1}
        return found

    def _put(self, rows):
        self.write(f"{rows[0]['host']}.jsonl", "".join(json.dumps(each) + "\n" for each in rows).encode())

    def add(self, numbers):
        for at in range(0, len(numbers), 4):
            self._put(list(map(row, numbers[at : at + 4])))

    def add_bad(self, number):
        self._put([row(number) | {"v": "oops"}])


class S3(Files):
    marks = (pytest.mark.server,)
    secret = "dummy-secret"

    def __init__(self, request, monkeypatch):
        super().__init__(request, monkeypatch)
        self.bucket = s3_resource(monkeypatch).create_bucket(Bucket=uuid.uuid4().hex)
        monkeypatch.setenv("BUCKET", self.bucket.name)
        options = {"key": "dummy", "secret": "${AWS_SECRET_ACCESS_KEY}"}
        self.source = {"kind": "files", "path": "s3://${BUCKET}/in", "options": options}

    def write(self, name, content):
        self.bucket.put_object(Key=f"in/{name}", Body=content)

    @contextmanager
    def refusing(self):
        with self.monkeypatch.context() as changed:
            changed.setenv("BUCKET", "absent")
            yield

    def server_state(self):
        return [(each.key, each.e_tag, each.last_modified) for each in self.bucket.objects.all()]


class Hdfs(Files):
    marks = java_servers.MARKS

    def __init__(self, request, monkeypatch):
        super().__init__(request, monkeypatch)
        self.folder = HdfsFolder()
        self.source, self.write = {"kind": "files", "path": self.folder.url}, self.folder.write

    @contextmanager
    def refusing(self):
        self.folder.ask("PUT", "", "SETPERMISSION", permission=0)
        yield
        self.folder.ask("PUT", "", "SETPERMISSION", permission=755)

    def server_state(self):
        return self.folder.listing()


FEEDS = [S3, Hdfs]
