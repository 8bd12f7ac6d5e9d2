"""A private certificate authority, made with the `openssl` command."""

import subprocess
from pathlib import Path


def openssl(*arguments: str | Path) -> str:
    return subprocess.run(["openssl", *map(str, arguments)], check=True, capture_output=True, text=True).stdout


class Authority:
    def __init__(self, folder: Path, name: str) -> None:
        self._folder = folder
        self.certificate, self._key = self._create(name, f"/CN={name}")

    def issue(self, name: str, subject: str, *extensions: str) -> Path:
        """One file with a new certificate and its key."""
        options = [part for text in ("basicConstraints=CA:FALSE", *extensions) for part in ("-addext", text)]
        certificate, key = self._create(name, subject, "-CA", self.certificate, "-CAkey", self._key, *options)
        both = self._folder / f"{name}.pem"
        both.write_text(certificate.read_text() + key.read_text())
        return both

    def _create(self, name: str, subject: str, *options: str | Path) -> tuple[Path, Path]:
        certificate, key = self._folder / f"{name}.crt", self._folder / f"{name}.key"
        new_key = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", key)
        openssl("req", "-x509", "-days", "2", "-subj", subject, "-out", certificate, *new_key, *options)
        return certificate, key


def with_encrypted_key(identity: Path, password: str, *options: str) -> str:
    key = openssl("pkey", "-in", identity, "-aes256", "-passout", f"pass:{password}", *options)
    return openssl("x509", "-in", identity) + key
