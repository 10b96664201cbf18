"""The files that a run of ``classify`` will write, and the check that writing them loses nothing."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from sact_mm.classify.outputs.ownership import digest_file, is_replaceable
from sact_mm.classify.runtime.saved import check_target
from sact_mm.errors import UserError
from sact_mm.utils.files import check_writable

STANDARD_OUTPUT = "-"
# The outputs that another program can read from a pipe.
PRINTABLE = ("json", "csv", "metrics")


def _identity(path: str | Path) -> object:
    """Return what is equal for two names of one file, whether it exists yet or not."""
    if os.path.exists(path) and (status := os.stat(path)).st_ino:
        return status.st_dev, status.st_ino
    return Path(os.path.realpath(path))


@dataclass
class Targets:
    """Where each output goes, by the name of its flag; None for those not asked for."""

    json: str | None = None
    csv: str | None = None
    report: str | None = None
    metrics: str | None = None
    vtt: str | None = None
    save: str | None = None

    @property
    def for_videos(self) -> dict[str, str]:
        """The outputs that hold predictions."""
        return {flag: path for flag, path in vars(self).items() if path is not None and flag != "save"}

    @property
    def printed(self) -> list[str]:
        """The flags whose output goes to standard output."""
        return [flag for flag, path in vars(self).items() if path == STANDARD_OUTPUT]

    def subtitle_files(self, videos: Sequence[str]) -> list[Path]:
        """Return each video's file: ``<its name>.vtt`` in the folder, or the one ``.vtt`` file."""
        if self.vtt is None:
            return []
        if Path(self.vtt).suffix.lower() == ".vtt":
            if len(videos) > 1:
                raise UserError("For several videos, --vtt takes a folder.")
            return [Path(self.vtt)]
        taken: dict[str, Path] = {}
        for stem in (Path(video).stem for video in videos):
            names = (f"{stem} ({number})" if number > 1 else stem for number in count(1))
            name = next(each for each in names if each.casefold() not in taken)
            taken[name.casefold()] = Path(self.vtt, f"{name}.vtt")
        return list(taken.values())

    def check(self, videos: Sequence[str], inputs: Iterable[str | None], classifier: str) -> None:
        """Refuse now what would fail, or lose a file, once the work is done.

        Args:
            inputs: The other files that the run reads.
            classifier: The examples, which ``save`` alone may replace, being a saved classifier.
        """
        if not videos and self.for_videos:
            raise UserError(f"--{next(iter(self.for_videos))} holds predictions, and no video was given.")
        self._check_printed()
        files = [
            (flag, path) for flag, path in vars(self).items() if path not in (None, STANDARD_OUTPUT) and flag != "vtt"
        ]
        files += [("vtt", str(path)) for path in self.subtitle_files(videos)]
        read = {_identity(path) for path in [*videos, *inputs] if path}
        written: dict[object, str] = {}
        folders = {parent: flag for flag, path in files for parent in Path(os.path.realpath(path)).parents}
        for flag, path in files:
            check_writable(path)
            identity = _identity(path)
            if identity in read or (identity == _identity(classifier) and flag != "save"):
                raise UserError(f"--{flag} would overwrite {path}, which this run reads.")
            if other := written.get(identity) or folders.get(Path(os.path.realpath(path))):
                raise UserError(f"--{other} and --{flag} would both write to {path}.")
            written[identity] = flag
            if flag == "save":
                check_target(path)
            elif not is_replaceable(flag, Path(path)):
                raise UserError(
                    f"--{flag} would replace {path}, which was written or edited elsewhere. "
                    "Give another name, or delete the file."
                )
            elif flag != "vtt" and (os.path.isfile(path) or not os.path.exists(path)):
                check_writable(digest_file(path))

    def _check_printed(self) -> None:
        for flag in self.printed:
            if flag not in PRINTABLE:
                raise UserError(f"--{flag} cannot go to standard output. Give it a name.")
        if len(self.printed) > 1:
            raise UserError(f"--{self.printed[0]} and --{self.printed[1]} would both write to standard output.")
