"""Raw images, with people as the oracle: one batch (`selection`), or a project of many.

The modules that run a model (`creation`, `batches`, `selection`, `export`) are slow to import, and are not loaded here.
"""

from ppal.project.answers import import_file, pull, push, release, settle, undo
from ppal.project.folder import Project
from ppal.project.status import status
from ppal.project.survey import open_outcome

__all__ = ["Project", "import_file", "open_outcome", "pull", "push", "release", "settle", "status", "undo"]
