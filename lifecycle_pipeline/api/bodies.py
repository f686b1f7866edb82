"""Request bodies, read up to a limit and whatever their Content-Type says: curl -d calls JSON a form."""

from typing import Any, TypeVar

from fastapi import HTTPException, Request
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ValidationError

Model = TypeVar("Model", bound=BaseModel)
_MOST_JSON_BYTES = 100_000


async def read_body(request: Request, most_bytes: int) -> bytes:
    pieces, size = [], 0
    async for piece in request.stream():
        pieces.append(piece)
        if (size := size + len(piece)) > most_bytes:
            raise HTTPException(413, f"The body is larger than the limit of {most_bytes:,} bytes.")
    return b"".join(pieces)


async def read_json(request: Request, model: type[Model]) -> Model:
    """No body reads as {}."""
    try:
        return model.model_validate_json((await read_body(request, _MOST_JSON_BYTES)).strip() or b"{}")
    except ValidationError as error:
        raise RequestValidationError(error.errors()) from None


def documented(model: type[BaseModel]) -> dict[str, Any]:
    """The `openapi_extra` of a route that calls `read_json`."""
    schema = model.model_json_schema()
    # Without an example, /docs would fill in every optional key with "string" or 0.
    content = {"schema": schema} if "required" in schema else {"schema": schema, "example": {}}
    return {"requestBody": {"required": "required" in schema, "content": {"application/json": content}}}
