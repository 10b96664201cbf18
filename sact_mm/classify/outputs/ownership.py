"""Telling an output that a run may replace from a file that somebody wrote or corrected.

Subtitles carry their own digest. CSV and JSON have no room for one, so a hidden file beside an output holds it.
"""

import os
from pathlib import Path

from sact_mm.classify.outputs.writers import is_own_subtitles
from sact_mm.utils.files import encode_text, file_digest, place_for, text_digest, write_text


def digest_file(path: str | Path) -> Path:
    """Return where the digest of an output is kept."""
    target = Path(os.path.realpath(path))
    return target.with_name(f".{target.name}.sact")


def is_replaceable(flag: str, path: Path) -> bool:
    """Whether writing a flag's output there loses nobody's work: the file is new, empty or just as a run left it."""
    if not path.is_file() or not path.stat().st_size:
        return True
    if flag == "vtt":
        return is_own_subtitles(path)
    record = digest_file(path)
    return record.is_file() and record.read_bytes().strip() == file_digest(path).encode()


def write_output(flag: str, path: Path, text: str) -> Path:
    """Write a flag's output, or write it beside the file if that is somebody's work by now. Return where it is."""
    if not is_replaceable(flag, path):
        path = place_for(encode_text(text), path, first=1)
    write_text(path, text)
    if flag != "vtt" and path.is_file():
        # This is the digest of the text and not of the file, which somebody may have edited already.
        write_text(digest_file(path), text_digest(text) + "\n")
    return path
