"""A folder on the real HDFS, by plain WebHDFS requests."""

import uuid
from urllib.parse import quote

import requests

from lifecycle_pipeline_tests.sources import java_servers


class HdfsFolder:
    def __init__(self):
        self.address, self.path = java_servers.once(java_servers.hdfs), f"/{uuid.uuid4().hex[:8]}"
        self.url = f"hdfs://etl@{self.address}{self.path}"
        self.ask("PUT", "", "MKDIRS")

    def ask(self, method, name, operation, **parameters):
        url = f"http://{self.address}/webhdfs/v1{self.path}/{quote(name)}"
        answer = requests.request(method, url, params={"op": operation, "user.name": "etl"} | parameters, timeout=120)
        answer.raise_for_status()
        return answer

    def write(self, name, content, operation="CREATE", **parameters):
        """`content` may be a generator, and the file is open until that ends."""
        method = "PUT" if operation == "CREATE" else "POST"
        data_node = self.ask(method, name, operation, noredirect="true", **parameters).json()["Location"]
        requests.request(method, data_node, data=content, timeout=300).raise_for_status()

    def listing(self):
        files = self.ask("GET", "", "LISTSTATUS").json()["FileStatuses"]["FileStatus"]
        return {each["pathSuffix"]: (each["length"], each["modificationTime"]) for each in files}
