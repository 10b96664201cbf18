"""Finding clips in folders as people keep them. A clip is a video file or a folder of frames."""

import re
from collections.abc import Iterator
from pathlib import Path

from sact_mm.errors import UserError

VIDEO_SUFFIXES = frozenset(
    {".3g2", ".3gp", ".asf", ".avi", ".divx", ".dv", ".f4v", ".flv", ".gif", ".m2ts", ".m4v", ".mkv", ".mov"}
    | {".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".qt", ".ts", ".vob", ".webm", ".wmv", ".y4m"}
    | {".h264", ".h265", ".hevc", ".m2v", ".mjpeg"}
)
IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})
SYSTEM_NAMES = frozenset({"__MACOSX", "$RECYCLE.BIN", "@eaDir", "System Volume Information", "lost+found"})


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
        elif path.suffix.lower() in VIDEO_SUFFIXES:
            found = True
            yield path
    if not found and _numbered_images(entries):
        yield folder


def find_clips(folder: Path) -> list[Path]:
    """List the clips below a folder, at any depth. A folder of frames is itself the one clip."""
    return list(_walk(folder, frozenset()))


def describe(folder: Path) -> str:
    """Say what a folder holds, for a message about a layout that is not the expected one."""
    names = [path.name + "/" * path.is_dir() for path in visible(folder)]
    more = f" and {len(names) - 5} more" if len(names) > 5 else ""
    return f"{folder} holds {', '.join(names[:5]) or 'nothing'}{more}"


def find_classes(root: Path) -> dict[str, list[Path]]:
    """Read a folder per class. A class without clips is an error."""
    if not root.is_dir():
        raise UserError(f"{root} is not a folder. Expected one that holds a folder of clips for each class.")
    classes = {folder.name: find_clips(folder) for folder in visible(root) if folder.is_dir()}
    if not classes:
        raise UserError(f"Expected a folder of clips for each class, but {describe(root)}.")
    for name, clips in classes.items():
        if not clips or clips == [root / name]:
            raise UserError(
                f"Class {name!r} has no clips. Expected videos or folders of frames, but {describe(root / name)}."
            )
    return classes
