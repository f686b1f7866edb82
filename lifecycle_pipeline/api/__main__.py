"""The API's own process, which `lifecycle serve` and `lifecycle up` start."""

import argparse
import sys
from contextlib import suppress
from pathlib import Path

from lifecycle_pipeline.api.server import serve
from lifecycle_pipeline.engine.api_address import ApiAddress
from lifecycle_pipeline.model.errors import LifecycleError
from lifecycle_pipeline.store.home import Store

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--host", default="127.0.0.1")
parser.add_argument("--port", type=int, required=True)
parser.add_argument("--tls-cert", type=Path)
parser.add_argument("--tls-key", type=Path)
parser.add_argument("--behind-tls-proxy", action="store_true")
given = parser.parse_args()
try:
    with suppress(KeyboardInterrupt):
        serve(Store(), ApiAddress(given.host, given.tls_cert, given.tls_key, given.behind_tls_proxy), given.port)
except LifecycleError as error:
    sys.exit(f"Error: {error}")
