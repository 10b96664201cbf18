"""Text lists as people save them."""

import re
from collections.abc import Iterator
from pathlib import Path

from sact_mm.errors import UserError

SPLITS = ("train", "val", "test")


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield the number and stripped text of each line that is not blank. ``#`` starts no comment."""
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    for number, line in enumerate(text.split("\n"), 1):
        if "\ufffd" in line or "\0" in line:
            raise UserError(f"{path}, line {number}, is not UTF-8 text. Save the file as UTF-8.")
        if line.strip():
            yield number, line.strip()


def read_names(path: Path) -> list[str]:
    """Read one class name a line."""
    names: dict[str, int] = {}
    for number, name in read_lines(path):
        if names.setdefault(name, number) != number:
            raise UserError(f"{path}, line {number}: {name!r} already stands on line {names[name]}.")
    return list(names)


def read_pairs(path: Path, second: str) -> Iterator[tuple[int, str, str]]:
    """Yield the line number, path and last field of each line. A path may hold spaces and backslashes."""
    for number, line in read_lines(path):
        fields = line.rsplit(maxsplit=1)
        if len(fields) != 2:
            raise UserError(f"{path}, line {number}: expected 'path {second}', found {line!r}.")
        yield number, fields[0].replace("\\", "/"), fields[1]


def find_groups(root: Path, clips: list[Path], pattern: str | None) -> dict[Path, str]:
    """Say which recording each clip below ``root`` was cut from, where that is stated.

    The group is what ``pattern`` matches in the clip's name. Without a pattern it comes from
    ``root/groups.txt``, whose lines are ``path group``.
    """
    if pattern is not None:
        try:
            matches = {clip: re.search(pattern, clip.name) for clip in clips}
        except re.error as error:
            raise UserError(f"The group pattern {pattern!r} is not a regular expression: {error}.") from error
        groups = {clip: match[match.lastindex or 0] for clip, match in matches.items() if match}
        if not groups:
            raise UserError(f"The group pattern {pattern!r} matches no clip's name, such as {clips[0].name!r}.")
        return groups
    listing, groups = root / "groups.txt", {}
    if listing.is_file():
        for number, name, group in read_pairs(listing, "group"):
            if not (root / name).exists():
                raise UserError(f"{listing}, line {number}: {root / name} does not exist.")
            groups[root / name] = group
    return groups
