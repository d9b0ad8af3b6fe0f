"""Raw images, with people as the oracle: one batch (`selection`), or a project of many.

The modules that run a model (`creation`, `batches`, `selection`, `export`) are slow to import, and are not loaded here.
"""

from ppal.project.answers import import_file, pull, push, release
from ppal.project.folder import Project, open_outcome
from ppal.project.status import status

__all__ = ["Project", "import_file", "open_outcome", "pull", "push", "release", "status"]
