"""Sending batches to a Label Studio server and fetching its answers, through its SDK."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ppal.datasets.folders import files_in
from ppal.errors import PpalError
from ppal.labeling import label_studio
from ppal.labeling.answers import Answers, Keys, Reader
from ppal.labeling.batch import Batch

_TASKS_A_REQUEST = 100


def parse_address(url: str) -> tuple[str, int | None]:
    """The server's own address, and the project's id if `url` is that of a project's page, as a browser shows it."""
    found = re.fullmatch(r"(https?://[^\s@?#/]+[^\s@?#]*?)(?:/projects(?:/(\d{1,9}))?(?:[/?#]\S*)?)?/*", url.strip())
    if not found:  # not quoted, since it may hold a password
        raise PpalError("the Label Studio URL must look like http://localhost:8080, with no user name or query")
    return found[1], int(found[2]) if found[2] else None


def push(batch: Batch, folder: Path, url: str, token: str, project: int | None) -> int:
    """Add the tasks that the project lacks, and return its id. With no `project`, one is made, named after the batch.

    The images in the batch's `folder` are uploaded, so the server may be anywhere.
    """
    files = {file.stem: file for file in files_in(folder / label_studio.IMAGES, (".jpg", ".png"))}
    with _connected(url, token, project) as client:
        if project is None:
            title = f"ppal {batch.name}"[:50]
            # A push that was cut off may have made it already.
            made = [one.id for one in client.projects.list(title=title) if one.title == title]
            project = (
                made[0] if made else client.projects.create(title=title, label_config=label_studio.config(batch)).id
            )
        current = client.projects.get(project).label_config
        if (config := label_studio.config(batch, current)) != current:
            client.projects.update(project, label_config=config)
        tasks = client.tasks.list(project=project, include="id,data", resolve_uri=False, page_size=1000)
        there = {task.data.get("image_id") for task in tasks if task.data.get("batch_id") == batch.name}
        rows = [row for row, name in enumerate(batch.images.names) if name not in there]
        if lost := [batch.stem(row) for row in rows if batch.stem(row) not in files]:
            raise PpalError(f"{folder / label_studio.IMAGES}: the image {lost[0]} is missing")
        urls = _upload(client, project, [files[batch.stem(row)] for row in rows])
        new = [label_studio.task(batch, row, address) for row, address in zip(rows, urls, strict=True)]
        for first in range(0, len(new), _TASKS_A_REQUEST):
            # A request that is sent again would add its tasks again.
            some = new[first : first + _TASKS_A_REQUEST]
            client.projects.import_tasks(project, request=some, request_options={"max_retries": 0})
        if any(batch.suggested):
            client.projects.update(project, model_version=label_studio.MODEL_VERSION, show_collab_predictions=True)
        return project


def pull(
    url: str, token: str, project: int, batches: Sequence[Batch], reviewed: bool = False, keys: Keys | None = None
) -> Answers:
    """What annotators have done with `batches` so far."""
    return pull_into(Reader(batches, reviewed, keys), url, token, project)


def pull_into(reader: Reader, url: str, token: str, project: int) -> Answers:
    with _connected(url, token, project) as client:
        data = b"".join(client.projects.exports.download_sync(project, export_type="JSON", download_all_tasks=True))
    source = f"Label Studio's project {project}"
    if not reader.add(data, source):
        raise PpalError(f"{url}: the server's answer is not a Label Studio export")
    return reader.result(source)


def _upload(client: Any, project: int, files: list[Path]) -> list[str]:
    """The URL of each file, uploaded unless it is there already."""

    def uploaded() -> dict[str, str]:
        """They are stored as upload/PROJECT/PREFIX-NAME."""
        return {
            one.file.rpartition("/")[2].partition("-")[2]: one.file for one in client.files.list(project, all_=True)
        }

    there = uploaded()
    for file in files:
        if file.name not in there:
            # The SDK has no method for this form of the import endpoint, which the web interface uses.
            client._client_wrapper.httpx_client.request(
                f"api/projects/{project}/import",
                method="POST",
                params={"commit_to_project": "false"},
                files={file.name: (file.name, file.read_bytes())},
            ).raise_for_status()
    there, prefix = uploaded(), urlsplit(client._client_wrapper.get_base_url()).path.rstrip("/")
    return [f"{prefix}/data/{there[file.name]}" for file in files]


@contextmanager
def _connected(url: str, token: str, project: int | None) -> Iterator[Any]:
    """A client. Whatever goes wrong with it leaves as one line without the token, and without the SDK's traceback."""
    token = token.strip()
    url, _ = parse_address(url)
    if not re.fullmatch(r"[!-~]+", token):
        raise PpalError("Label Studio's token is missing or malformed; copy it from Account & Settings")
    try:
        import httpx
        from label_studio_sdk import LabelStudio
    except ImportError as error:
        raise PpalError("this needs Label Studio's SDK: pip install label-studio-sdk") from error
    try:
        with httpx.Client(timeout=httpx.Timeout(600, connect=15), follow_redirects=True) as session:
            yield LabelStudio(base_url=f"{url}/", api_key=token, httpx_client=session, timeout=600)
    except PpalError:
        raise
    except Exception as error:
        status = getattr(getattr(error, "response", error), "status_code", None)
        body = getattr(error, "body", None)
        detail = str((body.get("validation_errors") or body.get("detail") or body) if isinstance(body, dict) else error)
        detail = (
            " ".join(detail.replace(token, "…").split())[:300] if not isinstance(body, str) else "not Label Studio?"
        )
        if isinstance(error, httpx.TransportError):
            failure = f"cannot reach Label Studio at {url}: {detail or type(error).__name__}"
        elif status in (401, 403):
            failure = f"Label Studio at {url} refused the token: {detail}"
        elif status == 404 and project is not None:
            failure = f"Label Studio at {url} has no project {project}"
        else:
            failure = f"Label Studio at {url} failed ({status or type(error).__name__}): {detail}"
    else:
        return
    raise PpalError(failure) from None
