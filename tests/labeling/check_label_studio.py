"""Against a real Label Studio server. `make test-label-studio` runs this; `make test` does not."""

import io
import json
import shutil
import socket
import traceback

import numpy as np
import pytest
from PIL import Image

from ppal import PpalError, datasets
from ppal.arrays import spans
from ppal.labeling import UNKNOWN, read_answers
from ppal.labeling.server import pull, push
from tests.labeling.support import (
    CLASSES,
    HEIGHT,
    NAMES,
    SUGGESTED,
    WIDTH,
    assert_boxes,
    by_image,
    choice,
    rectangle,
    sent_batch,
    tasks_in,
    turned_30_degrees,
)
from tests.support import TINY, ppal_cli


@pytest.fixture(scope="module")
def api(server):
    import httpx

    def call(path, body=None):
        headers = {"Authorization": f"Token {server.token}"}
        method = "GET" if body is None else "POST"
        return httpx.request(method, server.url + path, json=body, headers=headers, timeout=120).raise_for_status()

    return call


def tasks_of(api, project):
    tasks = api(f"/api/tasks/?project={project}&fields=all&page_size=1000").json()["tasks"]
    return sorted(tasks, key=lambda task: task["id"])


def annotate(api, task, result, **more):
    api(f"/api/tasks/{task['id']}/annotations/", dict(result=result, lead_time=2.5, **more))


def pushed(server, place, **arguments):
    batch = sent_batch(place, **arguments)
    return batch, push(batch, place / "batch", server.url, server.token, None)


def test_a_project_goes_round_the_loop(server, api, scenes, finished, tmp_path, monkeypatch):
    monkeypatch.setenv("LABEL_STUDIO_API_KEY", server.token)
    folder, size = tmp_path / "project", (128, 96)

    def project(command, *arguments):
        done = ppal_cli("project", command, folder, *arguments)
        assert done.code == 0, done.err
        assert server.token not in done.out + done.err
        return done.out

    def status():
        return json.loads(project("status", "--json"))

    model = "--config", TINY, "--detector", TINY, "--checkpoint", finished / "round-0/model.pth"
    project("init", "--images", scenes / "train", "--classes", ",".join("0123456789"), *model)
    project("next", "--budget", 12, "--min-score", 0.01)
    project("push", "--url", server.url)
    project("push")
    number = json.loads((folder / "project.json").read_text())["label_studio_project"]
    tasks = tasks_of(api, number)
    assert len(tasks) == 12
    accepted, edited, rotated, empty, skipped, twice, preferred, unknown, untouched, *others = tasks
    manifest = json.loads((folder / "batches/batch-001/manifest.json").read_text())
    suggested = [(one["class"], *one["box"]) for one in manifest["images"][0]["suggestions"]]
    assert suggested and untouched["predictions"]

    def box(label, *pixels):
        return [rectangle(label, *pixels, size=size)]

    annotate(api, accepted, accepted["predictions"][0]["result"])
    annotate(api, edited, box("7", 10.3, 20.7, 30, 40) + box("2", 100, 80, 60, 60))
    annotate(api, rotated, box("3", 50, 10, 40, 20, 30))
    annotate(api, empty, [])
    annotate(api, skipped, [], was_cancelled=True)
    annotate(api, twice, box("1", 1, 1, 9, 9))
    annotate(api, twice, box("4", 5, 5, 20, 20))
    annotate(api, preferred, box("5", 8, 8, 20, 20), ground_truth=True)
    annotate(api, preferred, box("1", 1, 1, 9, 9))
    annotate(api, unknown, [choice(UNKNOWN, "verdict")])
    for task in others:
        annotate(api, task, box("0", 30, 30, 20, 30))
    project("pull")
    first = status()
    counts = {state: count for state, count in first["images"].items() if count}
    assert counts == dict(pool=48, labelled=8, empty=1, skipped=1, unknown=1, pending=1)
    project("pull")
    assert status() == first

    project("export", tmp_path / "labels")
    labels, _ = datasets.load_all(tmp_path / "labels")
    rows = [(labels.classes[label], *corners) for label, corners in zip(labels.labels, labels.boxes, strict=True)]
    found = {name: rows[span] for name, span in zip(labels.images.names, spans(labels.counts), strict=True)}
    for task, expected in [
        (accepted, suggested),
        (edited, [("7", 10.3, 20.7, 40.3, 60.7), ("2", 100, 80, 128, 96)]),
        (rotated, [("3", *turned_30_degrees(50, 10, 40, 20))]),
        (twice, [("4", 5, 5, 25, 25)]),
        (preferred, [("5", 8, 8, 28, 28)]),
    ]:
        assert_boxes(found[task["data"]["image_id"]], expected)
    assert not {task["data"]["image_id"] for task in (skipped, unknown, untouched)} & set(found)

    project("next", "--budget", 5, "--add-classes", "letter")
    project("push")
    assert len(status()["rounds"]) == 1
    assert len({task["data"]["image_id"] for task in tasks_of(api, number)}) == len(tasks_of(api, number)) == 17
    assert "letter" in api(f"/api/projects/{number}/").json()["parsed_label_config"]["label"]["labels"]
    assert not [file for file in folder.rglob("*") if file.is_file() and server.token.encode() in file.read_bytes()]


def test_every_kind_of_image_is_served_upright_and_nothing_is_pushed_twice(server, api, tmp_path):
    batch, number = pushed(server, tmp_path, name="batch-001-twice")
    for again in (number, None):
        assert push(batch, tmp_path / "batch", f"{server.url}/projects/1/data", server.token, again) == number
    tasks = tasks_of(api, number)
    assert [task["data"]["image_id"] for task in tasks] == NAMES
    assert len(api(f"/api/projects/{number}/file-uploads?all=true").json()) == len(NAMES)
    for task in tasks:
        image = Image.open(io.BytesIO(api(task["data"]["image"]).content))
        assert (image.size, image.mode, image.format in ("JPEG", "PNG")) == ((WIDTH, HEIGHT), "RGB", True)


def test_predictions_converted_in_bulk_are_not_labels(server, api, tmp_path):
    batch, number = pushed(server, tmp_path, name="batch-001-bulk")
    api(
        f"/api/dm/actions?id=predictions_to_annotations&project={number}",
        {"selectedItems": {"all": True, "excluded": []}},
    )
    assert {answer.state for answer in pull(server.url, server.token, number, [batch]).answers} == {"pending"}
    assert_boxes(by_image(pull(server.url, server.token, number, [batch], reviewed=True))[NAMES[0]].boxes, SUGGESTED)


def test_classification(server, api, tmp_path):
    batch, number = pushed(server, tmp_path, task="classification", name="batch-001-classes")
    tasks = tasks_of(api, number)
    annotate(api, tasks[0], tasks[0]["predictions"][0]["result"])
    annotate(api, tasks[1], [choice(CLASSES[1])])
    annotate(api, tasks[2], [choice(UNKNOWN)])
    answers = pull(server.url, server.token, number, [batch]).answers
    assert [answer.state for answer in answers[:4]] == ["labelled", "labelled", "unknown", "pending"]
    assert [answer.boxes for answer in answers[:2]] == [[(name, 0, 0, WIDTH, HEIGHT, False)] for name in CLASSES]


def test_the_files_serve_without_the_sdk_after_a_move(server, api, tmp_path):
    batch = sent_batch(tmp_path, name="batch-001-files")
    folder = shutil.move(tmp_path / "batch", server.root / "batch")
    config = (folder / "label-studio/config.xml").read_text()
    number = api("/api/projects/", dict(title="from files", label_config=config)).json()["id"]
    api("/api/storages/localfiles/", dict(project=number, path=str(folder)))
    api(f"/api/projects/{number}/import", tasks_in(folder))
    task = tasks_of(api, number)[-1]
    assert Image.open(io.BytesIO(api(task["data"]["image"]).content)).size == (WIDTH, HEIGHT)
    annotate(api, task, task["predictions"][0]["result"])

    def exported(kind):
        (tmp_path / kind).write_bytes(api(f"/api/projects/{number}/export?exportType={kind}").content)
        return read_answers(tmp_path / kind, [batch])

    assert_boxes(by_image(exported("JSON"))["turned.jpg"].boxes, SUGGESTED)
    for kind, name in (("JSON_MIN", "JSON-MIN"), ("COCO", "COCO")):
        with pytest.raises(PpalError, match=f"Label Studio's {name} export"):
            exported(kind)


def test_failures_take_one_line_and_hide_the_token(server, sent):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nowhere = f"http://127.0.0.1:{closed.getsockname()[1]}"
        for url, token, cause in [
            (server.url, server.token[::-1], "refused the token"),
            (server.url, server.token, "has no project 9999"),
            (nowhere, server.token, "cannot reach Label Studio"),
        ]:
            one = sent.detection
            for call, arguments in (
                (pull, (url, token, 9999, [])),
                (push, (one.batch, one.folder, url, token, 9999)),
            ):
                with pytest.raises(PpalError, match=cause) as caught:
                    call(*arguments)
                assert "\n" not in str(caught.value)
                assert token not in "".join(traceback.format_exception(caught.value))


def test_a_browser_shows_the_pre_annotations_on_their_objects(server, api, tmp_path):
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium")
    from playwright.sync_api import sync_playwright

    batch, number = pushed(server, tmp_path, name="batch-001-browser")
    for task in tasks_of(api, number):
        if task["data"]["image_id"] != "turned.jpg":
            annotate(api, task, [])
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium).new_page(viewport=dict(width=1400, height=900))
        page.set_default_timeout(90_000)
        page.route(lambda url: not url.startswith((server.url, "blob:")), lambda route: route.abort())
        page.goto(f"{server.url}/user/login/")
        page.fill("#email", server.user)
        page.fill("#password", server.password)
        page.click("button[type=submit]")
        page.wait_for_url(lambda url: "login" not in url)
        page.goto(f"{server.url}/projects/{number}/data")
        page.get_by_text("Label All Tasks").click()
        shapes = "window.Konva?.stages.at(-1)?.find('Rect').filter(shape => shape.stroke() && shape.width() > 20)"
        page.get_by_role("button", name="Submit").first.wait_for()
        page.wait_for_function(f"() => {shapes}?.length == 2")
        page.wait_for_timeout(2000)
        page.screenshot(path=tmp_path / "screenshot.png")
        corners = "[{x: 0, y: 0}, {x: s.width(), y: s.height()}].map(p => s.getAbsoluteTransform().point(p))"
        drawn = page.evaluate(f"() => {shapes}.map(s => {corners}.flatMap(p => [p.x, p.y]))")
        stage = page.locator(".konvajs-content").last
        picture = np.asarray(Image.open(io.BytesIO(stage.screenshot())).convert("RGB"), int)
        with page.expect_response(
            lambda response: "/annotations" in response.url and response.request.method == "POST"
        ):
            page.get_by_role("button", name="Submit").first.click()

    for outline, channel in zip(sorted(drawn), (0, 2), strict=True):
        rows, columns = np.nonzero(picture[..., channel] > picture[..., 2 - channel] + 100)  # the red or blue object
        np.testing.assert_allclose(outline, [columns.min(), rows.min(), columns.max(), rows.max()], atol=4)
    assert_boxes(by_image(pull(server.url, server.token, number, [batch]))["turned.jpg"].boxes, SUGGESTED)
