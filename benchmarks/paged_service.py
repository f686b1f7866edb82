"""A JSON service that costs next to nothing: its pages are made beforehand, and it runs in a process of its own."""

import multiprocessing
from contextlib import contextmanager

from lifecycle_pipeline_tests.sources.services import Service, serving


class _Pages(Service):
    def answer(self, request):
        return 200, self.rows[int(request.query.get("page", 0))]


def _serve(pipe):
    with serving(_Pages(pipe.recv())) as service:
        pipe.send(service.url)
        pipe.recv()


@contextmanager
def paged_service(lines, page_rows):
    """Its address. The rows are under `data`, and `next` is the token for the parameter `page`."""
    starts = range(0, len(lines), page_rows)
    pages = [
        b'{"data":[%b],"next":%d}' % (b",".join(lines[at : at + page_rows]), (number + 1) % len(starts))
        for number, at in enumerate(starts)
    ]
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=_serve, args=(theirs,), daemon=True)
    process.start()
    ours.send(pages)
    try:
        yield ours.recv()
    finally:
        ours.send(None)
        process.join()
