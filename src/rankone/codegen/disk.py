"""Compiled code on disk. An entry is a SHA-256 digest followed by an object file."""

import hashlib
import os
import stat
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs

# Entries are 2 to 40 KB, so the folder stays near 10 MB. Every dtype at once needs about 400.
MOST_ENTRIES = 1024
_SUFFIX = ".kernel"
_DIGEST_SIZE = hashlib.sha256().digest_size


def folder() -> Path:
    chosen = os.environ.get("RANKONE_CACHE_DIR", "").strip()
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("rankone")


def entries() -> list[Path]:
    return list(folder().glob(f"*{_SUFFIX}"))


@cache
def _generator_digest() -> str:
    package = Path(__file__).parents[1]
    digest = hashlib.sha256(sys.version.encode())
    for layer in ("codegen", "kernels", "runtime"):
        for source in sorted((package / layer).rglob("*.py")):
            digest.update(source.read_bytes())
    return digest.hexdigest()


def key(*description: object) -> str:
    """A name that changes with the description, the generator's source and the interpreter."""
    return hashlib.sha256(f"{_generator_digest()}{description!r}".encode()).hexdigest()[:32]


def _is_private(status: os.stat_result) -> bool:
    if sys.platform == "win32":  # modes mean nothing there; the user's profile guards the folder
        return True
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def is_trusted() -> bool:
    """Whether the folder exists and no other user can put code in it."""
    try:
        return _is_private(folder().stat())
    except OSError:
        return False


def _seal(key: str, image: bytes) -> bytes:
    return hashlib.sha256(key.encode() + image).digest()


def read(key: str) -> bytes | None:
    """The code stored under `key`, unless it is absent, damaged or open to other users."""
    with suppress(OSError), open(folder() / f"{key}{_SUFFIX}", "rb") as file:
        if is_trusted() and _is_private(os.fstat(file.fileno())):
            seal, image = file.read(_DIGEST_SIZE), file.read()
            if seal == _seal(key, image):
                return image
    return None


def write(key: str, image: bytes) -> None:
    """Store code if that is possible. A failure only costs the next process a compile."""
    import tempfile  # slow to import, and a warm start never gets here

    with suppress(OSError):
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        if not is_trusted():
            return
        # A leftover from a crash has the suffix too, so it is evicted like any entry.
        handle, draft = tempfile.mkstemp(_SUFFIX, "draft-", folder())
        try:
            with open(handle, "wb") as file:
                file.write(_seal(key, image) + image)
            os.replace(draft, folder() / f"{key}{_SUFFIX}")
        finally:
            Path(draft).unlink(missing_ok=True)
        _evict_oldest()


def _evict_oldest() -> None:
    stored = entries()
    if len(stored) > MOST_ENTRIES:
        stored.sort(key=lambda entry: entry.stat().st_mtime)
        for entry in stored[: len(stored) - MOST_ENTRIES * 3 // 4]:
            entry.unlink(missing_ok=True)
