"""The container: a ZIP archive of `model.json`, raw arrays and their `SHA256SUMS`."""

import hashlib
import io
import json
import os
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from zerogap.errors import InputError
from zerogap.formats.atomic import replacing

FORMAT, VERSION = "zerogap-model", 2
_MANIFEST, _SUMS = "model.json", "SHA256SUMS"
# We write without compression. An archive that was packed again may expand only this far.
_MAX_EXPANSION, _ALWAYS_ALLOWED_BYTES = 20, 1 << 22
_LONGEST_INDENTED = 1 << 20  # Indenting takes several times the memory, and no one reads so much.
_ZIP_FAULTS = (zipfile.BadZipFile, zlib.error, EOFError, OverflowError, RuntimeError, ValueError)


class Damaged(Exception):
    """The file breaks the format."""


class Archive(NamedTuple):
    members: dict[str, bytes]  # The arrays, by their file names.
    version: int = VERSION


def require_known(version: object, name: str) -> None:
    if isinstance(version, int) and version > VERSION:
        raise InputError(
            f"{name} is in version {version} of the model format, which is newer than this "
            f"zerogap reads ({VERSION}). Upgrade zerogap."
        )


def write_archive(
    path: str | os.PathLike[str], manifest: Mapping[str, Any], members: Mapping[str, bytes]
) -> None:
    """The same model always gives the same bytes."""
    manifest = {"format": FORMAT, "version": VERSION, **manifest}
    text = json.dumps(manifest, allow_nan=False)
    if len(text) <= _LONGEST_INDENTED:
        text = json.dumps(manifest, indent=1)
    members = {_MANIFEST: text.encode(), **members}
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, content in {**members, _SUMS: _sums(members)}.items():
            archive.writestr(zipfile.ZipInfo(name), content)


def read_archive(content: bytes, name: str) -> tuple[dict[str, Any], Archive]:
    """The manifest and the other members, once the version and the checksums are known good."""
    if not content.startswith(b"PK"):
        raise InputError(f"{name} is {'not a model file' if content else 'empty'}.")
    try:
        members = _unpack(content)
        manifest = json.loads(members.get(_MANIFEST, b"{}"))
    except _ZIP_FAULTS as error:
        raise InputError(f"The model file {name} is cut off or damaged ({error}).") from None
    if not isinstance(manifest, dict) or manifest.pop("format", None) != FORMAT:
        raise InputError(f"{name} is not a model file: it has no {_MANIFEST} of zerogap's.")
    version = manifest.pop("version", None)
    require_known(version, name)
    recorded = members.pop(_SUMS, b"").splitlines()
    is_known = version in range(1, VERSION + 1)
    if not is_known or sorted(recorded) != sorted(_sums(members).splitlines()):
        raise Damaged("its content does not match its checksums")
    return manifest, Archive(members, version)


def _sums(members: Mapping[str, bytes]) -> bytes:
    lines = (
        f"{hashlib.sha256(content).hexdigest()}  {name}\n" for name, content in members.items()
    )
    return "".join(lines).encode()


def _unpack(content: bytes) -> dict[str, bytes]:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        entries = [entry for entry in archive.infolist() if not entry.filename.endswith("/")]
        declared = sum(entry.file_size for entry in entries)
        if declared > _MAX_EXPANSION * len(content) + _ALWAYS_ALLOWED_BYTES:
            raise Damaged(
                f"it would unpack to {declared:,} bytes, over the limit of {_MAX_EXPANSION} "
                "times its size"
            )
        return {entry.filename: _member(archive, entry) for entry in entries}


def _member(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> bytes:
    # zipfile keeps to a requested size only with these two methods.
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise Damaged(f"{entry.filename!r} is compressed by a method other than Deflate")
    with archive.open(entry) as member:
        return member.read(entry.file_size)
