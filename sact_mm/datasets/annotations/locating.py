"""Finding the videos that an annotation file speaks of. They are always local: an address is never opened."""

import os
import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from sact_mm.errors import UserError
from sact_mm.video.finding import VIDEO_SUFFIXES, as_stored, canonical, is_video, visible

ELSEWHERE = re.compile(r"/|[A-Za-z]:/|[a-z][a-z0-9+.-]+:/")


def has_video_suffix(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in VIDEO_SUFFIXES


def _caseless(name: str) -> str:
    """Spell a name as Windows and macOS compare it."""
    return canonical(name).lower()


class Videos:
    """The videos of one annotation file."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self.folder = file.absolute().parent
        self._found: dict[str, Path] = {}
        self._guessed: dict[Path, str] = {}

    @cached_property
    def neighbours(self) -> list[Path]:
        """What lies beside the file."""
        return visible(self.folder)

    @cached_property
    def _video_stems(self) -> set[str]:
        return {_caseless(path.stem) for path in self.neighbours if has_video_suffix(path.name)}

    def is_named_by(self, text: str) -> bool:
        """Whether a cell looks like a video's name: it has such a suffix, or a video beside the file is called so."""
        return has_video_suffix(text) or _caseless(text) in self._video_stems

    def beside(self) -> Path:
        """Return the video of the file's own name: ``a.mp4`` for ``a.vtt``, ``a.mp4.vtt`` or ``a.en.vtt``."""
        for name in (self.file.stem, Path(self.file.stem).stem):
            if video := self._by_stem(name, str(self.file)):
                return video
        raise UserError(f"{self.file} names no video, and none such as {self.file.stem}.mp4 lies beside it.")

    def find(self, name: str, where: str, others: Iterable[Path] = ()) -> Path:
        """Return a named video.

        A path is relative to the file. An absolute path or an address that is not here, as another machine wrote
        it, is looked for below the file's folder by its last parts. Letter case counts only where it tells
        two files apart.

        Args:
            others: Where else it may be, tried last.
        """
        if name not in self._found:
            self._found[name] = self._search(name, where, others)
        return self._found[name]

    def _search(self, name: str, where: str, others: Iterable[Path]) -> Path:
        if not name:
            raise UserError(f"{where}: the video is missing. Name it on every line.")
        text = name.replace("\\", "/")
        if address := re.match(r"([a-z][a-z0-9+.-]+):/+([^?#]*)", text):
            text = "/" + unquote(address[2] if address[1] == "file" else address[2].partition("/")[2])
        local = not address or address[1] == "file"
        if local and (video := _existing([self.folder / name, self.folder / text])):
            return video
        parts = [part for part in text.split("/") if part not in ("", "..")] if ELSEWHERE.match(text) else []
        tails = [self.folder.joinpath(*parts[at:]) for at in range(len(parts))]
        video = _existing([*tails, *others]) or self._by_stem(text, where)
        if video is None:
            paths = [self.folder / text, *tails] if local else tails
            video = _existing(_in_any_case(path, where) for path in paths)
        shown = name if local else text
        if video is None:
            hint = f"Put {parts[-1]} beside {self.file.name}." if parts else "Paths are relative to the file."
            raise UserError(f"{where}: the video {shown} does not exist. {hint}")
        # Two paths of another machine are two videos, though their last parts may be the same.
        earlier = self._guessed.setdefault(video, text) if parts else text
        if _caseless(earlier) != _caseless(text):
            raise UserError(f"{where}: {shown} and {earlier} would both be {video}. Correct their paths.")
        return video

    def _by_stem(self, name: str, where: str) -> Path | None:
        for spell in (canonical, _caseless):
            named = [path for path in self.neighbours if spell(name) in (spell(path.name), spell(path.stem))]
            if videos := [path for path in named if is_video(path)] or [path for path in named if path.is_dir()]:
                return _existing([_the_only(videos, where)])
        return None


def _the_only(paths: list[Path], where: str) -> Path:
    if len(paths) > 1:
        raise UserError(f"{where} fits both {paths[0].name} and {paths[1].name}. Use the video's whole, exact name.")
    return paths[0]


def _in_any_case(path: Path, where: str) -> Path:
    """Return the existing path that differs at most in letter case, or else the path itself."""
    if os.path.exists(path) or path.parent == path:
        return path
    folder = _in_any_case(path.parent, where)
    entries = visible(folder) if os.path.isdir(folder) and os.access(folder, os.R_OK) else []
    fits = [each for each in entries if _caseless(each.name) == _caseless(path.name)]
    return _the_only(fits, where) if fits else folder / path.name


def _existing(paths: Iterable[Path]) -> Path | None:
    for path in filter(os.path.exists, map(as_stored, paths)):
        plain = os.path.abspath(path)  # Without "..", unless a link on the way gives that another meaning.
        return Path(plain if os.path.exists(plain) and os.path.samefile(plain, path) else os.path.realpath(path))
    return None
