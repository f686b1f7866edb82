"""All that knows SQL, locks, paths and row versions. Rows are reached through the three sessions in `session`."""

from lifecycle_pipeline.model.errors import RefusedError

try:
    import fcntl  # noqa: F401
except ImportError:
    raise RefusedError(
        "This system lacks the file locks that a store rests on.", "Use Linux or macOS; on Windows, use WSL."
    ) from None
