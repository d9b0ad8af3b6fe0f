"""Random things that users do to a project and its files, checked against a plain model of what they did."""

import os
import random
import shutil
from collections import Counter
from signal import SIGKILL

import pytest
from PIL import Image

from tests.loop import victim
from tests.project.annotator import picks_of, succeeds
from tests.project.scenes import annotation, counts, exported, pick, picture, save, square_in, start, studio_export

KILLS = {
    "next": [("ppal.labeling.cvat", "write_archives"), ("ppal.project.ledger", "ProjectLedger.record_batch")],
    "import": [("ppal.project.tables", "hold_out"), ("ppal.project.tables", "add_votes")],
    "export": [("ppal.project.export", "_add_provenance")],
}


class User:
    """The model is `files`, `sent` and `labels`: which scene is under each name, and what was said of each scene."""

    def __init__(self, place, seed):
        self.place, self.rng, self.clock = place, random.Random(seed), 0
        self.files, self.sent, self.labels, self.batches, self.before_imports = {}, set(), {}, [], []
        for _ in range(10):
            self.add()
        self.work = start(place, "--classes", "square,other", "--holdout", 0.3)

    def tick(self):
        self.clock += 1
        return self.clock

    def some_file(self):
        return self.rng.choice(sorted(self.files))

    def new_name(self):
        return f"{self.rng.choice(['', 'a/', 'b/c/'])}{self.tick()}.bmp"

    def write(self, name, scene, **options):
        """All have one length and one time of modification, as from an archive."""
        os.utime(save(picture(scene), self.place / "images" / name, **options), (1e9, 1e9))
        self.files[name] = scene

    def rename(self, old, new):
        os.renames(self.place / "images" / old, self.place / "images" / new)
        self.files[new] = self.files.pop(old)

    def add(self):
        self.write(self.new_name(), self.tick())

    def overwrite(self):
        self.write(self.some_file(), self.tick())

    def bring_back(self):
        if gone := sorted(self.sent - set(self.files.values())):
            self.write(self.rng.choice([self.new_name(), self.some_file()]), self.rng.choice(gone))

    def copy(self):
        self.write(self.new_name(), self.files[self.some_file()])

    def move(self):
        self.rename(self.some_file(), self.new_name())

    def swap(self):
        one, other = self.rng.sample(sorted(self.files), 2)
        for old, new in ((one, "spare"), (other, one), ("spare", other)):
            self.rename(old, new)

    def send(self):
        if len(self.batches) < 3 and set(self.files.values()) - self.sent:
            self.killed("next", "--budget", 4)
            batch = pick(self.work, 4)
            scenes = [self.files[name] for name in picks_of(batch)]
            assert len(set(scenes) - self.sent) == len(scenes)
            self.sent.update(scenes)
            self.batches.append((batch, scenes))

    def answer(self):
        batch, scenes = self.rng.choice(self.batches)
        given = {scene: self.rng.choice(["square", "other", None]) for scene in scenes}
        time, labels = f"2027-01-01T10:00:00.{self.tick():06d}Z", iter(given.values())
        file = studio_export(
            batch, self.place / "a.json", lambda image: [annotation(image, one, time)] if (one := next(labels)) else []
        )
        if (after := self.labels | {scene: label for scene, label in given.items() if label}) != self.labels:
            self.killed("import", file)
            self.before_imports.append(self.labels)
        succeeds("project", "import", self.work, file)
        self.labels = after

    def undo(self):
        if self.before_imports:
            succeeds("project", "undo", self.work)
            self.labels = self.before_imports.pop()

    def killed(self, command, *arguments):
        if self.rng.random() < 0.3:
            moment = *self.rng.choice(KILLS[command]), 1, SIGKILL
            assert victim.finish(["project", command, self.work, *arguments], self.place / "log", moment) == -SIGKILL
            self.check(export=False)

    def check(self, export=True):
        there, found = set(self.files.values()), Counter(counts(self.work))
        labelled = there & set(self.labels)
        expected = dict(labelled=len(labelled), pending=len(there & self.sent - labelled), pool=len(there - self.sent))
        expected["copies"] = len(self.files) - len(there)
        assert {state: found[state] for state in expected} == expected
        if export and labelled:
            shutil.rmtree(out := self.place / "out", ignore_errors=True)
            self.killed("export", out)
            assert not out.exists()
            pixels = {picture(scene).tobytes(): scene for scene in labelled}
            found = {pixels[Image.open(file).tobytes()]: (file, boxes) for _, file, boxes in exported(self.work, out)}
            assert found.keys() == labelled
            assert all(boxes == [[self.labels[scene], *square_in(file)]] for scene, (file, boxes) in found.items())


@pytest.mark.parametrize("seed", range(3))
def test_no_label_is_lost_or_put_on_other_pixels(tmp_path, seed):
    user = User(tmp_path, seed)
    user.send()
    actions = [
        user.add,
        user.overwrite,
        user.bring_back,
        user.copy,
        user.move,
        user.swap,
        user.swap,
        user.send,
        user.undo,
    ]
    for step in range(40):
        user.rng.choice([*actions, user.answer, user.answer, user.answer])()
        if user.rng.random() < 0.5:  # ppal does not see every state of the folder
            user.check(export=step % 3 == 0)
    user.check()
    assert user.labels
