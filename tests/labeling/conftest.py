import os
import secrets
import socket
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace
from urllib.request import urlopen

import pytest

from tests.labeling.support import sent_batch


@pytest.fixture(scope="session")
def sent(tmp_path_factory):
    """A batch for each task, with its folder and its images' folder. Tests leave them as they are."""

    def make(task):
        place = tmp_path_factory.mktemp(task)
        return SimpleNamespace(batch=sent_batch(place, task), folder=place / "batch", root=place / "images")

    return SimpleNamespace(detection=make("detection"), classification=make("classification"))


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """A Label Studio server on loopback, from the environment that `make test-label-studio` makes."""
    environment = Path(os.environ["LABEL_STUDIO_ENV"]).resolve()
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    data, root = tmp_path_factory.mktemp("server"), tmp_path_factory.mktemp("documents")
    user, password, token = "annotator@example.org", secrets.token_hex(8), secrets.token_hex(20)
    settings = dict(COLLECT_ANALYTICS="false", SENTRY_DSN="", FRONTEND_SENTRY_DSN="", LATEST_VERSION_CHECK="false")
    settings |= dict(FEATURE_FLAGS_OFFLINE="true", LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED="true", PYTHONPATH="")
    settings |= dict(LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT=str(root))
    command = [environment / "bin/label-studio", "start", "--no-browser", "--internal-host", "127.0.0.1", "-p", port]
    command += ["--data-dir", data, "--username", user, "--password", password, "--user-token", token]
    command = [*map(str, command), "--enable-legacy-api-token"]
    url, log = f"http://127.0.0.1:{port}", data / "log"
    with log.open("w") as out, subprocess.Popen(command, env=os.environ | settings, stdout=out, stderr=out) as process:
        try:
            for _ in range(900):
                assert process.poll() is None, log.read_text()
                try:
                    urlopen(f"{url}/health").close()
                    break
                except OSError:
                    time.sleep(1)
            yield SimpleNamespace(url=url, token=token, user=user, password=password, root=root)
        finally:
            process.terminate()
