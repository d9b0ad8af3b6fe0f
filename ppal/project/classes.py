"""`ppal project classes`: renaming, merging and dropping."""

from collections.abc import Mapping, Sequence

from ppal.datasets import tidy
from ppal.errors import PpalError
from ppal.labeling import UNKNOWN
from ppal.project.folder import Project


def change_classes(project: Project, rename: Mapping[str, str], drop: Sequence[str]) -> int:
    """All in one change, which `undo` takes back. Returns the number of images whose answers it touches."""
    with project.lock(), project.lock_labels():
        spelled = {tidy(name): name for name in project.ledger.classes()}
        changes: dict[str, str | None] = {}
        for written, successor in (*rename.items(), *((name, None) for name in drop)):
            old = spelled.get(tidy(written), written)
            new = None if successor is None else spelled.get(tidy(successor), tidy(successor))
            if new in ("", UNKNOWN, old):
                raise PpalError(f"{old!r} cannot be renamed to {new!r}")
            if changes.setdefault(old, new) != new:
                raise PpalError(f"{old!r} is to be changed in two ways; choose one")
        told = (f"{old} → {new}" if new else f"{old} dropped" for old, new in changes.items())
        about = project.description
        source = f"the change of classes ({', '.join(told)})"
        return project.ledger.record_renames(source, changes, about.task, about.holdout)
