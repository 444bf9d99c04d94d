"""Reading and copying a store, whether or not a learner has it open. A backup is a store like any other."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from dseta.model_core.errors import InputError
from dseta.replay_store import inbox
from dseta.replay_store.check import Contents, check
from dseta.replay_store.store import DATABASE, MARKER, Store, StoreInUseError, require_store


@contextmanager
def cloned(path: Path) -> Iterator[Path]:
    """A private copy of the store at this moment. RocksDB cannot safely be read beside a writer, so that makes it."""
    require_store(path)
    try:
        store = Store(path)
    except StoreInUseError:
        with inbox.asked(path, inbox.Clone()) as folder:
            yield folder
        return
    with inbox.scratch(path) as folder:
        with store:  # and no longer, since a learner may want to start
            store.clone(folder)
        yield folder


def copy(source: Path, target: Path) -> Contents:
    """Copy a store that nobody has open. `target` becomes a store only once the copy has passed the check."""
    require_store(source)
    if (target / MARKER).exists() or (target / DATABASE).exists():
        raise InputError(f"{target} already holds a store; give another folder, or move that one away")
    target.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix="partial-", dir=target) as name:
        partial = Path(name)
        (partial / DATABASE).mkdir()
        for file in (source / MARKER, *(source / DATABASE).iterdir()):
            with Path(shutil.copyfile(file, partial / file.relative_to(source))).open("rb") as copied:
                os.fsync(copied.fileno())
        contents = check(partial)
        for part in (DATABASE, MARKER):
            (partial / part).rename(target / part)
    return contents
