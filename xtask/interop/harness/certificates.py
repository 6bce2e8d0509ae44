"""A certificate for a server on loopback."""

import subprocess
from pathlib import Path


def self_signed(folder: Path, *extensions: str) -> tuple[Path, Path]:
    """The PEM files of a certificate for 127.0.0.1, which clients must be told to trust, and of its key."""
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=vatn"
    names = [word for one in ("subjectAltName=IP:127.0.0.1", *extensions) for word in ("-addext", one)]
    command = [*request.split(), *names, "-out", str(certificate), "-keyout", str(key)]
    subprocess.run(command, check=True, capture_output=True)
    return certificate, key
