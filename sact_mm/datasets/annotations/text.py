"""The text of an annotation file, as editors and spreadsheets save it."""

import re
from pathlib import Path

import ftfy
from ftfy.badness import is_bad

from sact_mm.errors import UserError

NOT_TEXT = re.compile("[\0\ufffd]")
# Western words hardly ever have four accented letters or signs in a row. Cyrillic or Chinese read as Windows-1252 does.
NOT_WESTERN = re.compile("[^\0-\x7f]{4}")


def read_text(path: Path) -> str:
    """Read UTF-8, UTF-16 or Windows-1252, with any line endings. A line that comes out garbled is an error."""
    try:
        text, encoding = ftfy.guess_bytes(path.read_bytes())
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is damaged UTF-16 text. Save the file again, as UTF-8.") from error
    lines = re.split("\r\n|\r|\n", text.removeprefix("\ufeff"))
    is_unicode = encoding.startswith("utf")
    for number, line in enumerate(lines, 1):
        if NOT_TEXT.search(line) or (not is_unicode and (NOT_WESTERN.search(line) or is_bad(line))):
            raise UserError(
                f"{path}, line {number}: the file is not UTF-8, UTF-16 or Windows-1252 throughout. "
                "Save the file as UTF-8."
            )
    return "\n".join(lines)
