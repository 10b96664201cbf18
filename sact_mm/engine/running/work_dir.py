"""A run's folder: who may write to it, and what in it is never replaced."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from mmengine.config import Config
from mmengine.dist import broadcast_object_list, is_main_process, master_only

from sact_mm.engine.checkpoints import BEST, numbered_checkpoints, read_checkpoint
from sact_mm.engine.config import config_name
from sact_mm.errors import UserError
from sact_mm.utils.files import atomic_path, json_text, place_for, remove_partials, write_json, write_text

RESULTS = "results.json"


def resolve_resume(folder: Path, resume: bool, load_from: str | None) -> tuple[bool, str | None]:
    """Settle whether a run resumes, and from what. With nothing to resume yet, it starts."""
    saved = list(numbered_checkpoints(folder).values())
    if resume and load_from is None:
        return (True, str(saved[-1])) if saved else (False, None)
    return resume, load_from


def _remove_lone_start(folder: Path, inputs: list[str | None]) -> None:
    """Free the folder of a run that ended before its first checkpoint. Its ``best.pth`` holds no training."""
    best = folder / BEST
    if numbered_checkpoints(folder) or best.resolve() in [Path(name).resolve() for name in inputs if name]:
        return
    with suppress(UserError):  # There is no such file, or it is not one of this project's.
        if read_checkpoint(best)["meta"]["episodes"] == 0:
            best.unlink()


@contextmanager
def held_for_training(
    folder: Path, resume: bool, load_from: str | None, pretrained: str | None
) -> Iterator[tuple[bool, str | None]]:
    """Hold a folder for this run alone, and yield what ``resolve_resume`` gives on the first process."""
    lock = FileLock(folder / ".lock", timeout=0)
    try:
        if is_main_process():
            lock.acquire()
            resume, load_from = resolve_resume(folder, resume, load_from)
            origin = Path(load_from).resolve().parent if resume and load_from else None
            _remove_lone_start(folder, inputs=[load_from, pretrained])
            if origin != folder.resolve() and (numbered_checkpoints(folder) or (folder / BEST).exists()):
                raise UserError(
                    f"{folder} holds another run's checkpoints. Pass --resume, or choose another --work-dir."
                )
            remove_partials(folder)
        settled = [(resume, load_from)]
        broadcast_object_list(settled)
        yield settled[0]
    except Timeout as error:
        raise UserError(f"Another run is training in {folder}. Choose another --work-dir.") from error
    finally:
        lock.release()


@master_only
def start_training(folder: Path, cfg: Config, resumed: str | None) -> None:
    """Save the config beside any other of its name, and carry over the best weights of the run that is resumed."""
    target = folder / f"{config_name(cfg)}.py"
    if target.resolve() != Path(cfg.filename or "").resolve():
        # Using the saved config again should not silently resume this run.
        text = Config({**cfg.to_dict(), **({"resume": False, "load_from": None} if resumed else {})}).pretty_text
        write_text(place_for(text.encode(errors="backslashreplace"), target), text)
    if resumed and (earlier := Path(resumed).parent / BEST).exists() and not (folder / BEST).exists():
        _copy(earlier, folder / BEST)


def write_results(folder: Path, results: dict[str, Any]) -> Path | None:
    """Write ``results.json``. Return where the one that it replaces is kept, if that differed."""
    path, kept = folder / RESULTS, None
    with FileLock(folder / ".results.lock"):
        if path.is_file() and (earlier := path.read_bytes()) != json_text(results).encode(errors="backslashreplace"):
            _copy(path, kept := place_for(earlier, path, first=1))
        write_json(path, results)
    return kept


def _copy(source: Path, target: Path) -> None:
    with atomic_path(target) as partial:
        shutil.copyfile(source, partial)
