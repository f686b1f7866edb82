from contextlib import ExitStack, contextmanager
from types import MappingProxyType

from lifecycle_pipeline_tests.sources import services
from lifecycle_pipeline_tests.sources.feeds import Feed, row


class Served(Feed):
    secret = services.TOKEN
    sizes = MappingProxyType({"lifecycle_pipeline.sources.http_polling.ROWS_PER_BATCH": 1})

    def __init__(self, request, monkeypatch, service):
        super().__init__(request, monkeypatch)
        monkeypatch.setenv("SERVICE_TOKEN", self.secret)
        request.addfinalizer((running := ExitStack()).close)
        self.service = running.enter_context(services.serving(service))

    @contextmanager
    def refusing(self):
        with self.monkeypatch.context() as changed:
            changed.setenv("SERVICE_TOKEN", f"{self.secret}-and-more")
            yield

    def server_state(self):
        return [each for each in self.service.requests if each.method != "GET"]


class Http(Served):
    def __init__(self, request, monkeypatch):
        super().__init__(request, monkeypatch, services.Service())
        self.service.newest_first = True
        url = f"{self.service.url}/rows?api_key=${{SERVICE_TOKEN}}"
        self.source = {"kind": "http", "url": url, "rows": "result.items", "cursor_parameter": "since", "late_rows": 0}

    def add(self, numbers):
        self.service.rows += map(row, numbers)

    def add_bad(self, number):
        self.service.rows.append(row(number) | {"v": "oops"})


class Network(Served):
    number_field = "LIKES"

    def __init__(self, request, monkeypatch):
        self.kind = type(self).__name__.lower()
        super().__init__(request, monkeypatch, services.NETWORKS[self.kind][0]())

    def definitions(self):
        return services.network_dataset(self.kind, self.service.url)

    def add(self, numbers):
        """Every third is a comment on the first."""
        self.service.rows += (services.posted(n, row(n)["t"], post=None if n % 3 else "p1") for n in numbers)

    def add_bad(self, number):
        self.add([number])
        self.service.rows[-1]["likes"] = "oops"


FEEDS = [Http, *(type(name, (Network,), {}) for name in ("Facebook", "Twitter", "YouTube"))]
