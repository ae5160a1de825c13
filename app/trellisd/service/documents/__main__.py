"""`python -m trellisd.service.documents FOLDER` writes the documents there."""

import sys
from pathlib import Path

from trellisd.service.documents import DOCUMENTS, render

for name in DOCUMENTS:
    Path(sys.argv[1], name).write_text(render(name))
