"""Python runs this as it starts. So every process of a sanitized program is checked."""

import sys
from contextlib import suppress
from pathlib import Path

sys.path[:] = (it for it in sys.path if it != str(Path(__file__).parent))
_own = sys.modules.pop("sitecustomize")
with suppress(ImportError):
    __import__("sitecustomize")  # The one that this hides.
sys.modules.setdefault("sitecustomize", _own)

with suppress(ModuleNotFoundError):  # Another installation of Python may lack kerncheck.
    from kerncheck.sanitizer.session import join

    join()
