import shutil
import subprocess

import pytest


@pytest.fixture
def pem(tmp_path):
    """An authority, and a certificate for 127.0.0.1 that it has signed."""
    if not shutil.which("openssl"):
        pytest.skip("openssl is not on PATH")
    new = "openssl req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1"
    for rest in (
        "-subj /CN=authority -keyout ca-key -out ca -addext keyUsage=keyCertSign",
        "-subj /CN=part -keyout key -out cert -CA ca -CAkey ca-key"
        " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    ):
        subprocess.run(f"{new} {rest}".split(), cwd=tmp_path, check=True, capture_output=True)
    return {name: tmp_path / name for name in ("ca", "ca-key", "cert", "key")}
