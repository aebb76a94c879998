"""The serving certificate, which cert-manager replaces while the server runs."""

import ssl
from pathlib import Path

import structlog

from caulk.errors import InputError

log = structlog.get_logger()


class Certificate:
    def __init__(self, cert_file: str, key_file: str) -> None:
        self._files = Path(cert_file), Path(key_file)
        self._loaded: list[bytes] = []
        self._complaint = ""
        try:
            self._current = self._load()
        except OSError as error:
            raise InputError(f"{self._problem(error)}. Check --webhook-cert-file and --webhook-key-file.") from error
        #: Serves each new connection from the latest good certificate.
        self.context = self._current
        self.context.sni_callback = self._choose

    def _choose(self, connection: ssl.SSLSocket | ssl.SSLObject, _name: str | None, _context: object) -> None:
        connection.context = self._current

    def refresh(self) -> None:
        """A pair that is half written, or does not match, leaves the old one in use."""
        try:
            if self._contents() != self._loaded:
                self._current, self._complaint = self._load(), ""
                log.info("loaded a new certificate")
        except OSError as error:
            if self._problem(error) != self._complaint:
                self._complaint = self._problem(error)
                log.warning(f"{self._complaint}; keeping the old one")

    def _contents(self) -> list[bytes]:
        return [file.read_bytes() for file in self._files]

    def _load(self) -> ssl.SSLContext:
        contents = self._contents()
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*self._files, password="")
        self._loaded = contents
        return context

    def _problem(self, error: OSError) -> str:
        cause = "they are not a matching PEM pair" if isinstance(error, ssl.SSLError) else error.strerror
        return f"cannot load the certificate {self._files[0]} and key {self._files[1]}: {cause}"
