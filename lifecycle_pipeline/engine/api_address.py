"""Where the HTTP API listens. Passwords and tokens never cross a network in the clear."""

import os
import socket
import ssl
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path

from lifecycle_pipeline.model.errors import InputError, RefusedError


@dataclass(frozen=True)
class ApiAddress:
    host: str = "127.0.0.1"
    tls_cert: Path | None = None
    tls_key: Path | None = None
    behind_tls_proxy: bool = False

    def url(self, port: int) -> str:
        return f"{'https' if self.tls_cert else 'http'}://{f'[{self.host}]' if ':' in self.host else self.host}:{port}"

    def arguments(self, port: int) -> list[str]:
        """For Python's -m, from any folder."""
        files = {"tls-cert": self.tls_cert, "tls-key": self.tls_key}
        return [
            *("lifecycle_pipeline.api", f"--host={self.host}", f"--port={port}"),
            *(f"--{name}={path.absolute()}" for name, path in files.items() if path),
            *["--behind-tls-proxy"] * self.behind_tls_proxy,
        ]

    def listen(self, port: int, port_option: str = "--port") -> socket.socket:
        """Or says what is wrong with the options."""
        self._check_certificate()
        try:
            family, *_, address = socket.getaddrinfo(self.host, port, type=socket.SOCK_STREAM)[0]
        except (OSError, UnicodeError):
            raise InputError(f"'{self.host}' is not an address of this machine.") from None
        if not (self.tls_cert or self.behind_tls_proxy or ip_address(address[0]).is_loopback):
            raise RefusedError(
                f"{self.host} can be reached from other machines, and passwords would travel in the clear.",
                "Add --tls-cert and --tls-key, or --behind-tls-proxy if a proxy in front provides TLS.",
            )
        try:
            listener = socket.create_server(address, family=family, backlog=2048)
        except OSError as error:
            problem = f"Port {port} of {self.host} cannot be used: {os.strerror(error.errno or 0)}."
            raise RefusedError(problem, f"Choose another with {port_option}.") from None
        # Connections inherit this. Without it, each small answer waits 40 ms for an acknowledgement.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener

    def _check_certificate(self) -> None:
        if self.tls_key and not self.tls_cert:
            raise InputError("--tls-key needs --tls-cert.")
        try:
            if self.tls_cert:
                ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(self.tls_cert, self.tls_key)
        except OSError as error:
            raise InputError(f"The TLS certificate or its key cannot be used: {error}", "Give PEM files.") from None
