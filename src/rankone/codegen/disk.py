"""Compiled code on disk. An entry is a SHA-256 digest followed by an object file."""

import hashlib
import os
import stat
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs

# Entries are 2 to 40 KB, so the folder stays under 20 MB. Warming every dtype takes about 800.
MOST_ENTRIES = 2048
_SUFFIX = ".kernel"
_DIGEST_SIZE = hashlib.sha256().digest_size
_UNUSABLE = (OSError, RuntimeError)  # the second is how a user with no home folder is reported


def folder() -> Path:
    chosen = os.environ.get("RANKONE_CACHE_DIR", "").strip()
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("rankone")


def entries() -> list[Path]:
    return list(folder().glob(f"*{_SUFFIX}")) if is_trusted() else []


@cache
def _generator_digest() -> str | None:
    """None in a zip file or a frozen program, where no source tells one release from the next."""
    package, layers = Path(__file__).parents[1], ("codegen", "kernels", "runtime")
    folders = (entry for layer in layers for entry in os.walk(package / layer))
    sources = sorted(f"{at}/{x}" for at, _, names in folders for x in names if x.endswith(".py"))
    digest = hashlib.sha256(sys.version.encode())
    for source in sources:
        with open(source, "rb", buffering=0) as file:
            digest.update(file.read())
    return digest.hexdigest() if sources else None


def key(*description: object) -> str:
    """A name that changes with the description, the generator's source and the interpreter."""
    return hashlib.sha256(f"{_generator_digest()}{description!r}".encode()).hexdigest()[:32]


def _is_private(status: os.stat_result) -> bool:
    if sys.platform == "win32":  # modes mean nothing there; the user's profile guards the folder
        return True
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def is_trusted() -> bool:
    """Whether the folder exists, no other user can put code in it, and keys can be relied on."""
    try:
        return _generator_digest() is not None and _is_private(folder().stat())
    except _UNUSABLE:
        return False


def _seal(key: str, image: bytes) -> bytes:
    return hashlib.sha256(key.encode() + image).digest()


def read(key: str) -> bytes | None:
    """The code stored under `key`, unless it is absent, damaged or open to other users."""
    if not is_trusted():
        return None
    with suppress(OSError), (folder() / f"{key}{_SUFFIX}").open("rb") as file:
        if _is_private(os.fstat(file.fileno())):
            seal, image = file.read(_DIGEST_SIZE), file.read()
            if seal == _seal(key, image):
                return image
    return None


def write(key: str, image: bytes) -> None:
    """Store code if that is possible. A failure only costs the next process a compile."""
    with suppress(*_UNUSABLE):
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        if not is_trusted():
            return
        # A leftover from a crash has the suffix too, so it is evicted like any entry.
        # Not tempfile: it is slow to import, and can't be imported at all as Python exits.
        draft = folder() / f"draft-{os.urandom(16).hex()}{_SUFFIX}"
        try:
            draft.touch(0o600, exist_ok=False)
            draft.write_bytes(_seal(key, image) + image)
            draft.replace(folder() / f"{key}{_SUFFIX}")
        finally:
            draft.unlink(missing_ok=True)
        _evict_oldest()


def _evict_oldest() -> None:
    stored = entries()
    if len(stored) > MOST_ENTRIES:
        stored.sort(key=lambda entry: entry.stat().st_mtime)
        for entry in stored[: len(stored) - MOST_ENTRIES * 3 // 4]:
            entry.unlink(missing_ok=True)
