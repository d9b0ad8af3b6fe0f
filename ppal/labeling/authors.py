"""One person's answer for an image, and how an export tells people apart."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from ppal.datasets.agreement import same_labels
from ppal.errors import PpalError
from ppal.labeling.shapes import Label

type State = Literal["labelled", "skipped", "pending", "unknown"]
type Author = dict[str, list[str]]
"""What an export tells of who answered, and where: `tool`, and perhaps `user`, `project`, `task` or `job`."""


@dataclass(frozen=True)
class Answer:
    """Confirmed empty is `labelled` with no boxes. A class label is one box that is the whole image."""

    image: str
    state: State
    boxes: list[Label] = field(default_factory=list)
    time: str | None = None  # of the last edit, in UTC, if the tool tells it
    batch: str = ""
    author: Author = field(default_factory=dict)
    classes: tuple[str, ...] | None = None  # for boxes: those that the annotator could choose from
    ground_truth: bool = False
    as_sent: bool = False  # nothing shows that anyone looked at the image
    accepted: bool = False  # the boxes are the pre-annotations
    task_time: str | None = None  # of the last change to any of the task's annotations
    others: tuple[Answer, ...] = ()  # other people's answers for the image


def same_author(one: Author, other: Author) -> bool:
    """Whether nothing that both tell sets them apart."""
    return all(set(one[fact]) & set(other[fact]) for fact in one.keys() & other.keys())


def author_of(tool: str, facts: Mapping[str, object]) -> Author:
    return {"tool": [tool]} | {name: [str(value).strip()] for name, value in facts.items() if value not in (None, "")}


def foremost(found: list[Answer], source: str) -> Answer:
    """One image's answers in one export: each person's newest, of which the first carries the others.

    What somebody drew outranks what came back as it was sent, and that outranks a skip.
    """

    def standing(answer: Answer) -> tuple[bool, bool]:
        return answer.state in ("labelled", "unknown"), not answer.as_sent

    def rank(answer: Answer) -> tuple[bool, str]:
        return answer.ground_truth, answer.time or ""

    best = max(map(standing, found))
    people: dict[str, Answer] = {}
    for answer in sorted((one for one in found if standing(one) == best), key=rank, reverse=True):
        # A user of Label Studio is one person in all of a project's tasks, even if an image was imported twice.
        by_user = answer.author.get("tool") == ["Label Studio"]
        person = repr({fact: told for fact, told in answer.author.items() if fact != "task" or not by_user})
        first = people.setdefault(person, answer)
        differ = first.state != answer.state or not same_labels(first.boxes, answer.boxes)
        if differ and rank(first) == rank(answer) and not answer.as_sent:
            raise PpalError(
                f"{source}: {answer.image} is there twice, with different labels; export one task at a time"
            )
        if tasks := sorted({*first.author.get("task", ()), *answer.author.get("task", ())}):
            people[person] = replace(first, author=first.author | {"task": tasks})
    first, *others = people.values()
    return replace(first, others=tuple(others))
