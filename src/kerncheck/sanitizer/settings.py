"""What every process of one sanitized run shares, by way of the environment."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path

_VARIABLE = "KERNCHECK_SANITIZE"


@dataclass(frozen=True)
class Settings:
    folder: str
    """In which each process keeps its record."""
    target: str
    bundles: str | None
    """An absolute path."""
    back_end: bool = True
    config: int = 0
    """Of each autotuner, modulo the number that it has."""
    keeps_examples: bool = False

    @classmethod
    def inherited(cls) -> "Settings | None":
        """Unless that run is over, as it is for a daemon that has outlived it."""
        settings = cls(**json.loads(text)) if (text := os.environ.get(_VARIABLE)) else None
        return settings if settings and Path(settings.folder).is_dir() else None

    @property
    def environment(self) -> dict[str, str]:
        """The variables with which a new Python process joins the run."""
        hook, others = str(Path(__file__).with_name("startup")), os.environ.get("PYTHONPATH", "")
        paths = dict.fromkeys([hook, *filter(None, others.split(os.pathsep))])
        return {_VARIABLE: json.dumps(asdict(self)), "PYTHONPATH": os.pathsep.join(paths)}
