"""A password in exchange for a token."""

from datetime import datetime

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel
from starlette.concurrency import run_in_threadpool

from lifecycle_pipeline.actions.users import issue_token
from lifecycle_pipeline.api.access import LOGIN_PATH, user_with_password
from lifecycle_pipeline.api.bodies import documented, read_json
from lifecycle_pipeline.model.instants import to_datetime

router = APIRouter(tags=["Login"])


class Login(BaseModel):
    username: str
    password: str


class Token(BaseModel):
    token: str
    expires: datetime


@router.post(LOGIN_PATH, openapi_extra=documented(Login) | {"security": [{}]})
async def log_in(request: Request, response: Response) -> Token:
    """Gives the value for the `token` header of other requests."""
    login = await read_json(request, Login)
    user = await user_with_password(request, login.username, login.password)
    token, expires = await run_in_threadpool(issue_token, request.app.state.store, user)
    response.headers["Cache-Control"] = "no-store"
    return Token(token=token, expires=to_datetime(expires))
