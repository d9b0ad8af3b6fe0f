"""Replacing a report's files, in a folder that may hold other things too."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ppal.errors import PpalError
from ppal.files import SCRATCH_PREFIX, write_bytes

PAGE_FILE = "index.html"

_FOOTER = re.compile(rb"<footer>Written beside this page: ([\w., -]+)\.</footer>")


@contextmanager
def replacing(out: Path) -> Iterator[Path]:
    """Yield a scratch folder for a report. Once all of it is written, it takes the place of the report in `out`.

    Wherever a kill falls, `out` holds files of one report only, and has a page only if it has all of them. Files that
    no report wrote are left alone.
    """
    scratch = out / f"{SCRATCH_PREFIX}report"
    shutil.rmtree(scratch, ignore_errors=True)
    try:
        yield scratch
        _swap(scratch, out)
    except OSError as error:
        raise PpalError(f"cannot write the report to {out}: {error.strerror or error}") from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _swap(scratch: Path, out: Path) -> None:
    page, journal = out / PAGE_FILE, out / f"{SCRATCH_PREFIX}report-files"
    new = sorted(path.name for path in scratch.iterdir() if path.name != PAGE_FILE)
    owned = set(new)
    if page.is_file() and (footer := _FOOTER.search(page.read_bytes())):
        owned.update(footer[1].decode().split(", "))
    if journal.is_file():  # it names the reports' files for as long as no page does
        owned.update(journal.read_text(encoding="utf-8").split())
    write_bytes(scratch / journal.name, "\n".join(sorted(owned)).encode())
    (scratch / journal.name).replace(journal)
    page.unlink(missing_ok=True)
    for path in [path for path in out.iterdir() if path.name in owned]:
        path.unlink()
    for name in (*new, PAGE_FILE):
        (scratch / name).replace(out / name)
    journal.unlink()
