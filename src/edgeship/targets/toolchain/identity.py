"""A tool's identity, for `Target.build_key`. It changes with the tool's content, and not when the tool is moved."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

CHUNK_BYTES = 1 << 20


def files_identity(paths: Iterable[Path]) -> str:
    """One hash of the files' names and contents. Folders are skipped, and so is what Python caches as it runs."""
    total = hashlib.sha256()
    for path in sorted(paths, key=lambda path: (path.name, path)):
        if path.is_file() and path.suffix != ".pyc":
            total.update(path.name.encode(errors="surrogateescape") + bytes.fromhex(file_sha256(path)))
    return total.hexdigest()


def file_sha256(path: Path) -> str:
    """As `edgeship.files.sha256`, which is not among the modules that a vendor's interpreter is given."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            digest.update(chunk)
    return digest.hexdigest()
