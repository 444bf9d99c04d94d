"""Where tests and benchmarks find the real data, and keep what is slow to make."""

import os
from pathlib import Path

DATA = Path(os.environ.get("DSETA_DATA", "../shared/data")).absolute()
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "dseta"
