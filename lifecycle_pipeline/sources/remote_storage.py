"""S3, WebHDFS and whatever else fsspec reaches."""

from collections.abc import Mapping
from typing import Any

from pydantic import JsonValue

from lifecycle_pipeline.sources.extras import needing_extra
from lifecycle_pipeline.sources.secrets import expanded_options, expanded_url


class DataNodeError(OSError):
    """One of HDFS answers 403 to nearly all that goes wrong, such as a block that cannot be read."""


def open_url(url: str, options: Mapping[str, JsonValue] = {}) -> tuple[Any, str]:
    """The file system, and the path on it. Nothing is remembered from one use to the next."""
    url = expanded_url(url)
    scheme, _, rest = url.partition("://")
    settings: dict[str, Any] = {"skip_instance_cache": True, "use_listings_cache": False}
    if is_s3 := scheme in ("s3", "s3a"):
        # Retrying is ours to do, where it can be seen.
        settings["config_kwargs"] = {"retries": {"total_max_attempts": 2}, "connect_timeout": 10}
    with needing_extra("s3" if is_s3 else "hdfs"):
        import fsspec

        # fsspec's own hdfs:// needs Java and Hadoop's libraries.
        if scheme.lower() in ("hdfs", "webhdfs"):
            from lifecycle_pipeline.sources.remote_hdfs import Hdfs

            address = Hdfs._get_kwargs_from_urls(url := f"webhdfs://{rest}")
            return Hdfs(**address | settings | expanded_options(options)), Hdfs._strip_protocol(url)
        system, path = fsspec.url_to_fs(url, **settings | expanded_options(options))
    if is_s3:
        system.retries = 1
    return system, path
