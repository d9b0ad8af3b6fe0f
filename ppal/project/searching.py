"""Finding an image whose file is gone, in another file that shows the same pixels, as after an edit of its metadata."""

from collections.abc import Mapping, Sequence

import numpy as np

from ppal.arrays import in_groups
from ppal.datasets import Images, Scan, released
from ppal.datasets.identity import WORTH_REMEMBERING
from ppal.progress import Progress
from ppal.project.ledger import ProjectLedger, Standing
from ppal.project.looks import Look, look_at, looks_of


def search(
    ledger: ProjectLedger,
    lost: Mapping[str, Standing],
    files: Images,
    scans: Sequence[Scan],
    known: Mapping[int, str],
    progress: Progress,
) -> tuple[dict[int, str], dict[str, Look]]:
    """The key of each digest that is found to be a lost image's; and the looks of those that had none.

    Candidates have a lost image's size, and either its name, whatever the suffix, or content that has just appeared.
    """
    marks = ledger.marks(lost)
    sizes = [one.width << 32 | one.height for one in lost.values()]
    fitting = np.isin(files.sizes[:, 0] << 32 | files.sizes[:, 1], sizes) & ~np.isin(files.digests, list(known))
    fitting_files, stems = files.take(np.flatnonzero(fitting)), {_stem(one.name) for one in lost.values()}
    named = np.array([_stem(name) in stems for name in fitting_files.names], bool)
    appeared = np.isin(fitting_files.digests, np.concatenate([scan.appeared() for scan in scans]))
    candidates = fitting_files.take(np.concatenate([np.flatnonzero(named), np.flatnonzero(appeared & ~named)]))

    old = {key: checksums for key, (_, checksums) in marks.items() if checksums}
    contents, looks = _by_checksums(old, lost, candidates, progress) if old else ({}, {})
    wanted = {pixels: key for key, (pixels, _) in marks.items() if pixels is not None}
    shown = progress if wanted and len(candidates) >= WORTH_REMEMBERING else Progress()
    with shown.task("find edited files", len(candidates)) as show:
        for rows in in_groups(np.arange(len(candidates)), 64):
            if not (wanted and len(rows)):
                break
            for row, look in zip(rows.tolist(), looks_of(candidates.take(rows), Progress()), strict=True):
                if look and look.pixels in wanted:
                    contents[int(candidates.digests[row])] = wanted.pop(look.pixels)
            show(int(rows[-1]) + 1)
    return contents, looks


def _by_checksums(
    old: Mapping[str, list[int | None]], lost: Mapping[str, Standing], candidates: Images, progress: Progress
) -> tuple[dict[int, str], dict[str, Look]]:
    """For images that came with ledger 2: by the checksum of the file's tail, and that of its pixels if there is one.

    The tail alone vouches for a JPEG, whose last bytes hang on all its pixels, and for a file that has kept its name.
    """
    by_name = {lost[key].name: key for key in old}
    by_tail: dict[int | None, list[str]] = {}
    for key, (tail, _) in old.items():
        by_tail.setdefault(tail, []).append(key)
    contents: dict[int, str] = {}
    looks: dict[str, Look] = {}
    with (progress if len(old) >= WORTH_REMEMBERING else Progress()).task("match labels to files", len(old)) as show:
        for row, (name, path) in enumerate(zip(candidates.names, candidates.paths, strict=True)):
            if len(looks) == len(old):
                break
            tail, digest = released.tail_checksum(path), int(candidates.digests[row])
            keys = [key for key in (by_name.get(name), *by_tail.get(tail, ())) if key and key not in looks]
            pixels = released.pixel_checksum(path) if keys else None
            for key in keys:
                is_jpeg, unmoved = name.lower().endswith((".jpg", ".jpeg")), by_name.get(name) == key
                by_its_tail = old[key][0] == tail and (is_jpeg or (old[key][1] is None and unmoved))
                if (by_its_tail or old[key][1] == pixels is not None) and (look := look_at(candidates, row)):
                    contents.setdefault(digest, key)
                    looks[key] = look
                    show(len(looks))
                    break
    return contents, looks


def _stem(name: str) -> str:
    return name.rpartition(".")[0]
