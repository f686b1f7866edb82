"""The HTTP API, put together from the `router` of each module in routes/."""

import pkgutil
from importlib import import_module
from importlib.metadata import version

from fastapi import FastAPI
from fastapi.responses import RedirectResponse
from fastapi_offline import FastAPIOffline

from lifecycle_pipeline.api import routes
from lifecycle_pipeline.api.access import SCHEMES
from lifecycle_pipeline.api.passwords import Passwords
from lifecycle_pipeline.api.problems import DOCUMENTED, answer_failures
from lifecycle_pipeline.api.stream_queue import StreamQueue
from lifecycle_pipeline.store.home import Store


def build_app(store: Store) -> FastAPI:
    app = FastAPIOffline(
        title="lifecycle",
        version=version("lifecycle-pipeline"),
        description="Log in for a token, or use basic authentication. `lifecycle user add` creates users.",
        responses=DOCUMENTED,
        redirect_slashes=False,
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},
    )
    app.state.store, app.state.passwords, app.state.stream_queue = store, Passwords(store), StreamQueue()
    answer_failures(app)
    for module in pkgutil.iter_modules(routes.__path__):
        app.include_router(import_module(f"{routes.__name__}.{module.name}").router)
    app.add_api_route("/", lambda: RedirectResponse("docs"), include_in_schema=False)
    # FastAPI's own security classes would document this, but they cannot serve a WebSocket.
    schema = app.openapi()
    schema["components"]["securitySchemes"], schema["security"] = SCHEMES, [{name: []} for name in SCHEMES]
    return app
