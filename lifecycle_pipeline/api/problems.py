"""Every failure as JSON that gives the cause."""

from http import HTTPStatus
from typing import Any

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, HTTPConnection

from lifecycle_pipeline.model.advice import spelled
from lifecycle_pipeline.model.errors import DamageError, DefinitionError, InputError, LifecycleError, NotFoundError
from lifecycle_pipeline.store.disk import STORAGE_ERRORS

_STATUSES = {InputError: 400, DefinitionError: 400, NotFoundError: 404, DamageError: 500}


class Problem(BaseModel):
    error: str = Field(description="What failed, and why.")
    advice: str = Field("", description="Whether data changed, and what to do next.")


DOCUMENTED: dict[int | str, dict[str, Any]] = {"4XX": {"model": Problem, "description": "The request was refused."}}


def answer_failures(app: FastAPI) -> None:
    expected = (LifecycleError, HTTPException, RequestValidationError, ClientDisconnect, *STORAGE_ERRORS)
    for kind in (*expected, Exception):
        app.add_exception_handler(kind, _answer)


async def _answer(connection: HTTPConnection, error: Exception) -> JSONResponse:
    status, *texts = explained(error)
    # A request can hold half of a surrogate pair, which has no UTF-8.
    cause, advice = (text.encode(errors="replace").decode() for text in texts)
    headers = error.headers if isinstance(error, HTTPException) else None
    if status == 401 and connection.headers.get("sec-fetch-dest") == "empty":
        # A page's script asked, as that of /docs does. At a Basic challenge the browser would hold the answer back,
        # and open its own login box.
        headers = {"WWW-Authenticate": 'Bearer realm="lifecycle"'}
    body = {"error": cause, "advice": advice}
    if connection.scope["path"].startswith("/api/v2/"):
        # Of an answer, the clients of InfluxDB 2 log only these.
        body |= {"code": HTTPStatus(status).phrase.lower(), "message": f"{cause} {advice}".strip()}
    return JSONResponse(body, status, headers)


def explained(error: Exception) -> tuple[int, str, str]:
    if isinstance(error, LifecycleError):
        status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 409)
        return status, error.problem, f"{error.changed} {spelled(error.next_steps, 'http')}".strip()
    if isinstance(error, HTTPException):
        return error.status_code, error.detail, ""
    if isinstance(error, RequestValidationError):
        causes = (f"{'.'.join(map(str, each['loc'])) or 'The body'}: {each['msg']}." for each in error.errors())
        return 400, " ".join(causes), "/docs describes each route."
    if isinstance(error, ClientDisconnect):
        return 400, "The request ended before its body did.", ""
    if isinstance(error, STORAGE_ERRORS):
        return 503, f"The store cannot be used: {error}.", "Check its disk, free space and permissions."
    return 500, f"The server failed with {type(error).__name__}.", "Its log says where."
