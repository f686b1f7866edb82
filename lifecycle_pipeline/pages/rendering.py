"""Pages as HTML. Templates escape every value, and the headers allow nothing from elsewhere."""

from jinja2 import Environment, PackageLoader
from starlette.responses import HTMLResponse

from lifecycle_pipeline.model.sizes import counted
from lifecycle_pipeline.pages.visit import Visit

# The pages share their origin with jobs that delete.
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; script-src 'self'; object-src 'none'; base-uri 'none'; "
    "form-action 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    # Rows that are erased must not live on in the browser's cache.
    "Cache-Control": "no-store",
}

_templates = Environment(
    loader=PackageLoader("lifecycle_pipeline.pages"), autoescape=True, trim_blocks=True, lstrip_blocks=True
)
_templates.filters.update(counted=counted, number="{:,.0f}".format)


def rendered(visit: Visit | None, status: int = 200, **refusal: str) -> HTMLResponse:
    """Without a visit there is no dataset to show, only a `problem` and its `advice`."""
    template = _templates.get_template(f"{visit.page if visit else 'frame'}.html")
    page = template.render(visit.shown if visit else {}, visit=visit, **refusal)
    return HTMLResponse(page.encode(errors="replace"), status, HEADERS)
