"""A project's classes, and what has become of the names that it had before."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ppal.errors import PpalError, unknown

type Renames = Mapping[str, str | None]
"""Each name's successor; None for a class that is dropped."""


class ClassNames(NamedTuple):
    """No name is in both. A former name keeps its one meaning, since models and batches still use it."""

    classes: list[str]
    renamed: dict[str, str | None]

    def adding(self, names: Iterable[str]) -> ClassNames:
        """New classes come at the end. One that was dropped may return."""
        classes = list(dict.fromkeys([*self.classes, *names]))
        for name in classes:
            if self.renamed.get(name):
                raise self._taken(name)
        return ClassNames(classes, {old: new for old, new in self.renamed.items() if old not in classes})

    def changing(self, changes: Renames) -> ClassNames:
        """A class that is renamed keeps its place, and one that is merged into another gives its place up."""
        for old, new in changes.items():
            if old not in self.classes:
                raise unknown("class", old, self.classes)
            if new in changes:
                raise PpalError(f"{old!r} cannot become {new!r}, which is renamed or dropped too")
            if new in self.renamed and changes.get(self.renamed[new] or "") != new:
                raise self._taken(new)
        kept = [name for name in self.classes if changes.get(name) not in self.classes]
        if not (classes := current(kept, changes)):
            raise PpalError("a project needs at least one class")
        chained = {old: new and changes.get(new, new) for old, new in self.renamed.items()} | dict(changes)
        return ClassNames(classes, {old: new for old, new in chained.items() if old not in classes})

    def restoring(self, before: ClassNames, changes: Renames, in_use: bool) -> ClassNames:
        """Take `changes` back, and keep the classes added since. Names that are `in_use` lead back to the old ones."""
        back: dict[str, str | None] = {
            new: old for old, new in reversed([*changes.items()]) if new and new not in before.classes
        }
        classes = list(dict.fromkeys([*before.classes, *(name for name in self.classes if name not in back)]))
        renamed = self.renamed | (back if in_use else {})
        renamed = {old: new and back.get(new, new) for old, new in renamed.items()} | before.renamed
        return ClassNames(classes, {old: new for old, new in renamed.items() if old not in classes})

    def _taken(self, name: str) -> PpalError:
        fate = f"now stands for {self.renamed[name]!r}" if self.renamed[name] else "was dropped"
        return PpalError(f"the former class {name!r} {fate} in earlier batches and models; choose another name")


def current(names: Sequence[str], renames: Renames) -> list[str]:
    """The successors of `names`, each once."""
    return list(dict.fromkeys(new for name in names if (new := renames.get(name, name))))
