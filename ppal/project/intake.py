"""Setting an export's answers beside the labels that a project has."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ppal.errors import PpalError, some
from ppal.labeling.authors import Answer
from ppal.project.ledger import Standing
from ppal.project.votes import Vote, merged, verdict, with_crowds_of, with_unasked, without_withdrawn

_REPORTED = {
    "disputed": "have answers that disagree ({names}). All are kept, and the images are not trained on until that is "
    "settled: mark one annotation as ground truth in the tool, or see `ppal project settle`",
    "overruled": "have a new answer that differs from the ground truth or the settled one, which stands ({names})",
    "outdated": "have other labels here than in this export, which is older or was superseded ({names}). They stay as "
    "they are; `--replace` takes this export's labels, and `ppal project undo` takes back the last import",
    "kept": "came back as they were sent, but have been labelled ({names}). They keep their labels; `--replace "
    "--reviewed` takes the pre-annotations instead",
    "untouched": "came back as they were sent, or lack only a class that is gone from every image ({names}). They stay "
    "pending, unless you say that the batch was reviewed (--reviewed)",
}


@dataclass
class Changes:
    """What an import would do. `outcomes` has each image's, in a word."""

    changed: dict[str, list[Vote]] = field(default_factory=dict)
    refreshed: dict[str, list[Vote]] = field(default_factory=dict)  # the same labels, with later times or the like
    outcomes: dict[str, str] = field(default_factory=dict)

    def tally(self) -> dict[str, int]:
        words = Counter("pending" if word == "untouched" else word for word in self.outcomes.values())
        return dict(sorted(words.items(), key=lambda pair: pair[0] == "pending"))

    def notes(self, standings: Mapping[str, Standing]) -> list[str]:
        names = defaultdict(list)
        for key, word in self.outcomes.items():
            names[word].append(standings[key].name)
        notes = [
            f"{len(names[word]):,} images {text.format(names=some(names[word], 3))}."
            for word, text in _REPORTED.items()
            if names[word]
        ]
        if corrected := [key for key, word in self.outcomes.items() if word == "corrected"]:
            before = Counter(box[0] for key in corrected for box in verdict(standings[key].votes).vote.entry or ())
            after = Counter(box[0] for key in corrected for box in verdict(self.changed[key]).vote.entry or ())
            moved = [
                f"{name} {before[name]:,} → {after[name]:,}" for name in before | after if before[name] != after[name]
            ]
            effect = f"their boxes: {some(moved)}" if moved else "each class has as many boxes as before"
            notes.append(f"{len(corrected):,} images were corrected; {effect}. `ppal project undo` takes that back.")
        return notes


def weigh(
    answers: Sequence[Answer],
    standings: Mapping[str, Standing],
    past: Mapping[str, list[Vote]],
    current_batch: Mapping[str, str | None],
    reviews: Mapping[str, int],
    replace: bool | None,
) -> Changes:
    """With `replace`, the export's labels stand, whatever was there. If it is False, no label gives way in a doubt.

    `reviews` has the numbers of the batches that were reviews. Their answers come last.
    """
    changes, doubts = Changes(), []
    carried_on = {answer.batch for answer in answers if _still_there(answer, standings[answer.image])}
    for answer in answers:
        key, standing = answer.image, standings[answer.image]
        if answer.batch in reviews:
            _weigh_review(changes, answer, reviews[answer.batch], standing, [] if replace else past.get(key, []))
            continue
        returned, old = [answer, *answer.others], [vote for vote in standing.votes if vote.state != "skipped"]
        new = [Vote.of(one, shared=len(returned) > 1) for one in reversed(returned)]
        word = None
        if answer.as_sent and old and not any(vote.says(new[-1]) for vote in old):
            word = _reverted(answer, new[-1], old, answer.batch in carried_on, replace)
        elif answer.state == "pending":
            word = "unchanged" if old else "untouched" if answer.as_sent else "pending"
        elif (not replace and _repeats(new, standing)) or (
            answer.state == "skipped" and (old or current_batch[key] != answer.batch)
        ):
            word = "unchanged"
        if word == "doubtful":
            doubts.append(standing.name)
        if word:
            changes.outcomes.setdefault(key, word)
            continue
        votes, outdated = ([] if replace else without_withdrawn(standing.votes, returned)), False
        for vote in new:
            result = merged(votes, [] if replace or answer.as_sent else past.get(key, []), vote)
            votes, outdated = result or votes, outdated or result is None
        votes = votes or standing.votes
        same = len(votes) == len(standing.votes) and all(any(map(vote.says, standing.votes)) for vote in votes)
        changes.outcomes[key] = word = _outcome(standing, votes, new, same, outdated)
        if not same or word in ("corrected", "settled") or verdict(votes).state != standing.state:
            changes.changed[key] = votes
        elif votes != standing.votes:
            changes.refreshed[key] = votes
    if doubts:
        raise PpalError(
            f"{some(doubts)}: labelled before, but now back as they were sent. If that is a correction, import with "
            "--replace --reviewed; if their labels were lost in the tool, with --keep"
        )
    return changes


def _weigh_review(changes: Changes, answer: Answer, number: int, standing: Standing, past: list[Vote]) -> None:
    """A reviewer's answer outranks all before it, but for a later review's."""
    lacks_a_class = answer.state == "pending" and answer.as_sent and not answer.accepted
    key, word = answer.image, "untouched" if lacks_a_class else "unchanged"
    votes = before = changes.changed.get(key) or changes.refreshed.get(key) or standing.votes
    for one in (*answer.others, answer) if answer.state in ("labelled", "unknown") and before else ():
        new, (state, counting) = Vote.of(one, shared=False, review=number), verdict(before)
        new = with_unasked(with_crowds_of(new, counting), counting)
        follows_own = any(vote.same_source(new) for vote in votes)
        if one.accepted and (one.as_sent or not follows_own) and (state != "disputed" or follows_own):
            continue
        if not follows_own and state != "disputed" and new.says(counting):
            continue
        result = None if any(vote.review > number for vote in votes) else merged(votes, past, new)
        if result is None:
            word = "outdated"
        elif not any(vote.same_source(new) and vote.says(new) for vote in votes):
            votes = [vote if vote.review == number else dataclasses.replace(vote, rank=0) for vote in result]
    if votes is not before:
        changes.changed[key] = votes
        changes.refreshed.pop(key, None)
        changes.outcomes[key] = _outcome(standing, votes, votes, same=False, outdated=False)
    elif changes.outcomes.get(key, "unchanged") == "unchanged":
        changes.outcomes[key] = word


def _repeats(new: Sequence[Vote], standing: Standing) -> bool:
    """A data set that holds the label as it is, such as the project's own export, is no second opinion."""
    if not standing.vote or standing.state == "disputed":
        return False
    return all(vote.origin == "labelled data" and vote.says(standing.vote) for vote in new)


def _still_there(answer: Answer, standing: Standing) -> bool:
    """Whether somebody's earlier work is in this export, which then comes from the task that it was done in."""
    vote = Vote.of(answer, shared=False)
    return not answer.as_sent and answer.state == "labelled" and any(map(vote.says, standing.votes))


def _reverted(answer: Answer, new: Vote, old: Sequence[Vote], carried_on: bool, replace: bool | None) -> str | None:
    """What becomes of a labelled image that returns as it was sent; None if somebody has deleted their own work.

    The other causes are a copy of the task in which nobody opened it, and an upload that has reset the whole task.
    """
    reviewed = answer.state != "pending"
    if replace and reviewed:
        return None
    own = [vote for vote in old if vote.same_source(new)]
    if not own or replace is False or answer.author.get("tool") != ["CVAT"]:
        return "kept"
    if any(map(new.predates, own)):
        return "outdated"
    same_task = any(vote.predates(new) and len(vote.author.keys() & new.author.keys()) > 1 for vote in own)
    if carried_on and (same_task or reviewed):
        return None
    return "doubtful" if carried_on or same_task else "kept"


def _outcome(standing: Standing, votes: Sequence[Vote], new: Sequence[Vote], same: bool, outdated: bool) -> str:
    state, vote = verdict(votes)
    if state == "disputed":
        return state
    if standing.state == "disputed":
        return "settled"
    if not standing.vote or standing.state == "skipped":
        return "unchanged" if standing.state == state else state
    if not vote.says(standing.vote):
        return "agreed" if len(votes) > len(standing.votes) and not vote.rank else "corrected"
    if outdated:
        return "outdated"
    if same:
        return "unchanged"
    return "overruled" if vote.rank and not any(map(vote.says, new)) else "agreed"
