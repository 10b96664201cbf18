"""Finding clips in folders as people keep them. A clip is a video file or a folder of frames."""

import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from sact_mm.errors import UserError

VIDEO_SUFFIXES = frozenset(
    {".3g2", ".3gp", ".asf", ".avi", ".divx", ".dv", ".f4v", ".flv", ".gif", ".m2ts", ".m4v", ".mkv", ".mov"}
    | {".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".qt", ".ts", ".vob", ".webm", ".wmv", ".y4m"}
    | {".264", ".265", ".dav", ".h264", ".h265", ".hevc", ".m2t", ".m2v", ".mjpeg", ".mjpg", ".mod", ".tod"}
)
# A file with any other suffix is opened to see whether it is a video, except these: what often lies beside every
# clip, cameras' small copies of their clips, and unfinished downloads.
OTHER_SUFFIXES = frozenset(
    {".csv", ".json", ".npy", ".npz", ".pkl", ".srt", ".txt", ".vtt", ".wav", ".xml", ".rar", ".tar", ".zip"}
    | {".lrf", ".lrv", ".crdownload", ".part"}
)
SPLIT_NAMES = frozenset({"train", "training", "val", "valid", "validation", "test", "testing"})
IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})
SYSTEM_NAMES = frozenset({"__MACOSX", "$RECYCLE.BIN", "@eaDir", "System Volume Information", "lost+found"})


def canonical(name: str) -> str:
    """Spell accents in one way. macOS and Linux store the same typed name differently."""
    return unicodedata.normalize("NFC", name)


def as_stored(path: Path) -> Path:
    """Return the existing path that differs at most in how accents are spelt, or else the path itself."""
    if str(path).isascii() or os.path.exists(path) or path.parent == path:
        return path
    folder = as_stored(path.parent)
    entries = folder.iterdir() if os.path.isdir(folder) else ()
    return next((each for each in entries if canonical(each.name) == canonical(path.name)), folder / path.name)


def is_video(path: Path) -> bool:
    """Whether a file is meant as a video, by its suffix or else by its content."""
    from sact_mm.video.pyav_reader import holds_video

    suffix = path.suffix.lower()
    if suffix in VIDEO_SUFFIXES:
        return True
    return suffix not in OTHER_SUFFIXES and suffix not in IMAGE_SUFFIXES and path.is_file() and holds_video(path)


def visible(folder: Path) -> list[Path]:
    """List a folder by code point, without hidden files and those that operating systems leave."""
    entries = (path for path in folder.iterdir() if not path.name.startswith(".") and path.name not in SYSTEM_NAMES)
    return sorted(entries, key=lambda path: path.name)


def _numbered_images(entries: list[Path]) -> list[Path]:
    return [path for path in entries if path.suffix.lower() in IMAGE_SUFFIXES and re.search(r"\d", path.stem)]


def frame_files(folder: Path) -> list[Path]:
    """List a folder's numbered images in order, so that ``2.jpg`` comes before ``10.jpg``."""

    def natural(path: Path) -> list[str]:
        return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", path.stem)]

    # MMAction2 extracts optical flow into the same folder as the pictures.
    images = (path for path in _numbered_images(visible(folder)) if not path.name.startswith("flow_"))
    return sorted(images, key=natural)


def _walk(folder: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
    if folder.resolve() in ancestors:
        return
    entries = visible(folder)
    found = False
    for path in entries:
        if path.suffix.lower() in IMAGE_SUFFIXES:
            continue
        if path.is_dir():
            for clip in _walk(path, ancestors | {folder.resolve()}):
                found = True
                yield clip
        elif is_video(path):
            found = True
            yield path
    if not found and _numbered_images(entries):
        yield folder


def find_clips(folder: Path) -> list[Path]:
    """List the clips below a folder, at any depth. A folder of frames is itself the one clip."""
    return list(_walk(folder, frozenset()))


def describe(folder: Path) -> str:
    """Say what a folder holds, for a message about a layout that is not the expected one."""
    names = [f"{path.name}/" if path.is_dir() else path.name for path in visible(folder)]
    more = f" and {len(names) - 5} more" if len(names) > 5 else ""
    return f"{folder} holds {', '.join(names[:5]) or 'nothing'}{more}"


def find_classes(root: Path) -> dict[str, list[Path]]:
    """Read a folder per class. A class without clips is an error."""
    if not root.is_dir():
        raise UserError(f"{root} is not a folder. Expected one that holds a folder of clips for each class.")
    folders = {folder: find_clips(folder) for folder in visible(root) if folder.is_dir()}
    if not folders:
        raise UserError(f"Expected a folder of clips for each class, but {describe(root)}.")
    _check_depth(root, {folder: clips for folder, clips in folders.items() if clips})
    classes: dict[str, list[Path]] = {}
    for folder, clips in folders.items():
        if not clips or clips == [folder]:
            raise UserError(
                f"Class {folder.name!r} has no clips. Expected videos or folders of frames, but {describe(folder)}."
            )
        classes.setdefault(canonical(folder.name), []).extend(clips)
    return classes


def _check_depth(root: Path, folders: dict[Path, list[Path]]) -> None:
    """Refuse a lone folder, or folders named as splits, in which the classes lie."""
    if len(folders) > 1 and not {folder.name.lower() for folder in folders} <= SPLIT_NAMES:
        return
    for folder, clips in folders.items():
        inner = {clip.parent for clip in clips}
        if len(inner) > 1 and folder not in inner:
            raise UserError(
                f"The classes seem to lie deeper than {root}: {describe(folder)}. Did you mean {folder}? "
                "If that is one class, put its clips directly in it."
            )
