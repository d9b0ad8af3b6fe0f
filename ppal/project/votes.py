"""Each person's answer for an image, and the label that comes of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ppal.datasets.agreement import agree, same_labels, same_objects, same_places
from ppal.labeling.authors import Answer, Author, same_author
from ppal.project.renames import Renames, current

type Entry = list[list[Any]]
"""Boxes, each [class, x1, y1, x2, y2, ignored, area]."""

CHOSEN = 2  # a rank above that of ground truth, which is 1


@dataclass(frozen=True)
class Vote:
    """One person's answer: `labelled` with its entry, `unknown` or `skipped`."""

    state: str
    entry: Entry | None = None
    classes: list[str] | None = None  # for boxes: those that were looked for
    author: Author = field(default_factory=dict)
    time: str | None = None
    rank: int = 0  # ground truth in the tool, or CHOSEN by the user or a review; the highest settles a disagreement
    shared_task: str | None = None  # when its task was last seen with others' answers too; "" if at no known time
    accepted: bool = False  # it is the pre-annotation, unchanged
    review: int = 0  # the number of the batch, if that was a review
    received: str | None = None  # when the project first had it

    @classmethod
    def of(cls, answer: Answer, shared: bool, review: int = 0) -> Vote:
        entry = [
            [name, x1, y1, x2, y2, ignored, (x2 - x1) * (y2 - y1)] for name, x1, y1, x2, y2, ignored in answer.boxes
        ]
        state = "labelled" if answer.state == "pending" else answer.state
        classes = None if answer.classes is None else looked_for(answer.classes, entry)
        rank = int(answer.ground_truth) + (CHOSEN if review else 0)
        facts = answer.author, answer.time, rank, (answer.task_time or "") if shared else None
        return cls(
            state, entry if state == "labelled" else None, classes, *facts, answer.accepted and bool(entry), review
        )

    @property
    def origin(self) -> str:
        """How the label came about. Projects of format 1 did not record that."""
        if self.accepted:
            return "accepted pre-annotation"
        if not self.author:
            return "not recorded"
        return "labelled data" if self.author.get("tool") == ["labelled"] and not self.review else "drawn"

    def renamed(self, renames: Renames, task: str) -> Vote:
        """Under the classes' new names. In classification, an image whose class is dropped is of no known class."""
        if self.entry is None:
            return self
        entry: Entry = []
        for name, *rest in self.entry:
            if (new := renames.get(name, name)) and (new == name or [new, *rest] not in self.entry):
                entry.append([new, *rest])
        if task == "classification" and not entry:
            return replace(self, state="unknown", entry=None)
        return replace(self, entry=entry, classes=self.classes and current(self.classes, renames))

    @property
    def who(self) -> str:
        """Such as `Label Studio project 1 user 3`, or `CVAT task 7`."""
        by_user = "user" in self.author
        facts = [fact for fact in ("project", "user", "task", "job", "file") if fact in self.author]
        told = [f"{fact} {self.author[fact][0]}" for fact in facts if fact != "task" or not by_user]
        return " ".join(
            [*self.author.get("tool", ["earlier"]), *told, *([f"review {self.review}"] if self.review else [])]
        )

    def same_source(self, other: Vote) -> bool:
        return self.review == other.review and same_author(self.author, other.author)

    def covers(self, name: str) -> bool:
        return self.classes is None or name in self.classes

    def says(self, other: Vote) -> bool:
        return self.state == other.state and same_labels(self.entry or [], other.entry or [])

    def predates(self, other: Vote) -> bool:
        return bool(self.time and other.time and self.time < other.time)


def looked_for(offered: Sequence[str], entry: Entry | None) -> list[str]:
    """A class that an annotator added counts as looked for only where it was found."""
    return list(dict.fromkeys([*offered, *(box[0] for box in entry or ())]))


class Verdict(NamedTuple):
    """`labelled` or `empty`, with the vote that counts; or `unknown`, `skipped` or `disputed`."""

    state: str
    vote: Vote


def verdict(votes: Sequence[Vote]) -> Verdict:
    """The newest of the highest rank counts, if the others of that rank agree with it."""
    top = max(vote.rank for vote in votes)
    *others, newest = sorted((vote for vote in votes if vote.rank == top), key=lambda vote: vote.time or "")
    if not all(_agreed(other, newest) for other in others):
        return Verdict("disputed", newest)
    return Verdict("empty" if newest.entry == [] else newest.state, newest)


def merged(votes: Sequence[Vote], past: Sequence[Vote], new: Vote) -> list[Vote] | None:
    """`votes` with `new` in place of its author's; or None if it is outdated. `past` has those that were given up."""
    answered = [vote for vote in votes if vote.state != "skipped"]
    if new.state == "skipped":  # it takes no label away
        return list(votes) or [new]
    own = [vote for vote in answered if vote.same_source(new)]
    old = next((vote for vote in own if vote.says(new)), own[-1] if own else None)
    given_up = [vote for vote in past if vote.same_source(new) and vote.says(new)]
    if old is None:
        return None if answered and any(not vote.predates(new) for vote in given_up) else [*answered, new]
    if old.says(new):
        if new.predates(old):
            return answered
        classes = old.classes and list(dict.fromkeys([*old.classes, *(new.classes or ())]))
        in_the_tool = old.rank < CHOSEN and not old.review and "Label Studio" in new.author.get("tool", ())
        new = replace(new, entry=old.entry, classes=classes, time=new.time or old.time, received=old.received)
        new = replace(new, rank=new.rank if in_the_tool else old.rank, accepted=old.accepted)
    elif new.predates(old) or (given_up and not old.predates(new)):
        return None
    else:
        new = replace(with_unasked(new, old), rank=CHOSEN if old.rank == CHOSEN else new.rank)
    return [*(vote for vote in answered if vote is not old), replace(new, author=old.author | new.author)]


def with_crowds_of(new: Vote, old: Vote) -> Vote:
    """A pre-annotation cannot show that a box is ignored, so a reviewed box keeps that mark."""
    crowds = [box for box in old.entry or () if box[5]]
    if not (crowds and new.entry):
        return new
    marks = same_objects(new.entry, crowds).any(1) & ~same_places(
        new.entry, [b for b in old.entry or () if not b[5]]
    ).any(1)
    return replace(
        new, entry=[[*box[:5], box[5] or mark, box[6]] for box, mark in zip(new.entry, marks.tolist(), strict=True)]
    )


def without_withdrawn(votes: Sequence[Vote], returned: Sequence[Answer]) -> list[Vote]:
    """Less those that once shared a task with others, and that a later export of that task no longer has."""

    def withdrawn(vote: Vote) -> bool:
        place = {fact: told for fact, told in vote.author.items() if fact != "user"}
        there = [answer for answer in returned if same_author(place, answer.author) and answer.state != "skipped"]
        if vote.shared_task is None or not there or any(same_author(vote.author, one.author) for one in there):
            return False
        return all((answer.task_time or "") >= vote.shared_task for answer in there)

    return [vote for vote in votes if not withdrawn(vote)]


def _agreed(one: Vote, other: Vote) -> bool:
    """On the classes that both looked for."""
    boxes = ([box for box in a.entry or () if b.covers(box[0])] for a, b in ((one, other), (other, one)))
    return one.state == other.state and agree(*boxes)


def with_unasked(new: Vote, old: Vote) -> Vote:
    """A label that was deleted in the tool takes its boxes with it there, which is no correction."""
    if new.entry is None or old.entry is None or new.classes is None:
        return new
    unasked = [name for name in old.classes or () if name not in new.classes]
    kept = [box for box in old.entry if box[0] in unasked]
    return replace(new, entry=new.entry + kept, classes=[*new.classes, *unasked])
