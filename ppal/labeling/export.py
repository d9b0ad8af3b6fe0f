"""Writing a batch's folder."""

import csv
import io
import json
from pathlib import Path

import numpy as np

from ppal.datasets import IGNORE_MARK
from ppal.datasets.decoding import changed_files
from ppal.errors import PpalError, some
from ppal.files import write_bytes
from ppal.labeling import cvat, label_studio
from ppal.labeling.batch import MANIFEST, Batch, write_manifest
from ppal.labeling.pictures import for_browsers
from ppal.labeling.sheets import write_sheets
from ppal.spreadsheet import as_text


def write_batch(batch: Batch, folder: Path, root: Path) -> None:
    """Write everything that annotators need into `folder`. It is whole once it has its manifest.

    `root` is the folder of the images, which the manifest's paths count from.
    """
    write_bytes(folder / IGNORE_MARK, b"")
    (folder / MANIFEST).unlink(missing_ok=True)
    files = []
    for row in range(len(batch.images)):
        suffix, content = for_browsers(batch.images, row)
        files.append(folder / label_studio.IMAGES / f"{batch.stem(row)}{suffix}")
        write_bytes(files[-1], content)
    if changed := changed_files(batch.images):  # their labels would be taken for those of other pixels
        raise PpalError(f"{some(changed, 3)} changed while the batch was picked; run the same command again")
    write_bytes(folder / "picks.csv", _picks(batch).encode("utf-8-sig"))  # the mark tells Excel the encoding
    write_sheets(batch, files, folder)
    urls = [label_studio.local_url(folder, file) for file in files]
    tasks = [label_studio.task(batch, row, url) for row, url in enumerate(urls)]
    write_bytes(folder / "label-studio/tasks.json", json.dumps(tasks).encode())
    write_bytes(folder / "label-studio/config.xml", label_studio.config(batch).encode())
    cvat.write_archives(batch, files, folder)
    write_manifest(batch, folder, root)


def _picks(batch: Batch) -> str:
    columns = list(dict.fromkeys(name for reasons in batch.reasons for name in reasons))
    text = io.StringIO()
    table = csv.writer(text)
    table.writerow(["rank", "image", *map(as_text, columns), "sent_as"])
    for row, (name, reasons) in enumerate(zip(batch.images.names, batch.reasons, strict=True)):
        values = (f"{reasons[column]:.6g}" if np.isfinite(reasons.get(column, np.nan)) else "" for column in columns)
        table.writerow([row + 1, as_text(name), *values, batch.stem(row)])
    return text.getvalue()
