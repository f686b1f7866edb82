"""What the presets for social networks share: posts and comments, as rows of their built-in structures."""

import json
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from lifecycle_pipeline.model.structures import TIME
from lifecycle_pipeline.sources.http import Page, PagedSource
from lifecycle_pipeline.sources.secrets import Secret

if TYPE_CHECKING:
    from requests import Response


class SocialSource(PagedSource):
    token: Secret

    @property
    def request_headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.token}"}

    @property
    def steering(self) -> tuple[str | None, Sequence[str]]:
        return TIME, ["ID"]


def items(page: Page) -> list[Any]:
    """A page of these services has a hundred at most."""
    return [json.loads(bytes(row)) for row in page.rows]


def page_of(rows: Iterable[dict[str, Any]], bookmark: Any) -> Page:
    return Page([json.dumps(row).encode() for row in rows], bookmark)


def at(node: Any, path: str) -> Any:
    for key in path.split("."):
        node = node.get(key) if isinstance(node, dict) else None
    return node


def picked(item: Any, **paths: str) -> dict[str, Any]:
    return {name: at(item, path) for name, path in paths.items()}


def error_in(response: "Response") -> Any:
    try:
        return at(response.json(), "error")
    except ValueError:
        return None
