"""WebHDFS, where fsspec's own client takes a data node's error for content and cannot tell an open file."""

import time
from pathlib import Path
from typing import Any

import requests
from fsspec.implementations.webhdfs import WebHDFS

from lifecycle_pipeline.sources.remote_storage import DataNodeError
from lifecycle_pipeline.sources.web_session import timed

_WAITS_SECONDS = (0.2, 1)


class Hdfs(WebHDFS):  # type: ignore[misc]
    def _connect(self) -> None:
        super()._connect()
        timed(self.session)

    def get_file(self, rpath: str, lpath: str, **_: Any) -> None:
        """In one request, so that it is one file's content. Each try may be sent to another data node."""
        for seconds in (*_WAITS_SECONDS, None):
            answer = self._call("OPEN", path=rpath, redirect=False)
            try:
                # A gateway such as HttpFS may answer by itself.
                with self._follow(answer, "GET") if answer.is_redirect else answer as content:
                    with Path(lpath).open("wb") as copy:
                        copy.writelines(content.iter_content(1 << 20))
                    return
            except (requests.RequestException, DataNodeError):
                if seconds is None:
                    raise
                time.sleep(seconds)

    def put_file(self, lpath: str, rpath: str, **_: Any) -> None:
        answer = self._call("CREATE", "put", rpath, redirect=False, overwrite="true")
        with Path(lpath).open("rb") as content:
            self._follow(answer, "PUT", data=content, headers={"Content-Type": "application/octet-stream"}).close()

    def _follow(self, redirect: requests.Response, method: str, **request: Any) -> requests.Response:
        url = self._apply_proxy(redirect.headers["Location"])
        answer: requests.Response = self.session.request(method, url, stream=True, **request)
        if not answer.ok:
            raise DataNodeError(f"A data node answers {answer.status_code} {answer.reason}: {answer.text[:300]}")
        return answer

    def is_open(self, path: str) -> bool:
        """A writer that keeps a file open leaves its listed size and time behind, however much it writes."""
        try:
            blocks = self._call("GET_BLOCK_LOCATIONS", path=path, offset=0, length=1).json()["LocatedBlocks"]
        except ValueError:  # older gateways lack the operation
            return False
        return bool(blocks["isUnderConstruction"])

    def rename_over(self, path: str, destination: str) -> bool:
        """In one step. False where a gateway drops the option, and so has refused."""
        self._call("RENAME", "put", path, destination=destination, renameoptions="OVERWRITE")
        return not self.exists(path)
