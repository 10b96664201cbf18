"""The ``sact`` command, and what the scripts in ``tools/`` share.

Nothing heavy is imported here: ``--help`` must answer at once.
"""

import argparse
import ast
import gc
import runpy
import sys
from collections.abc import Callable
from pathlib import Path

from sact_mm import __version__
from sact_mm.errors import UserError
from sact_mm.utils.addresses import hide_passwords
from sact_mm.utils.files import RESOURCES
from sact_mm.utils.install import explain_light_install
from sact_mm.utils.terminal import ReaderLeftError, check_standard_output, guarded_streams

# The statuses that a shell gives a program ended by SIGINT and by SIGPIPE.
INTERRUPTED = 130
READER_LEFT = 141


def run(tool: Callable[[], int | None]) -> None:
    """Run a tool and exit with its status. A user's mistake ends in one message, and no password is shown."""
    # torch and the toolboxes import a great many objects, and scanning them for cycles slows both the
    # start and the exit.
    gc.set_threshold(*gc.get_threshold()[:2], 200)
    try:
        with guarded_streams(), explain_light_install():
            status = tool()
            check_standard_output()
        sys.exit(status)
    except (UserError, OSError) as error:
        sys.exit(hide_passwords(f"error: {error}"))
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except ReaderLeftError:
        sys.exit(READER_LEFT)
    except Exception:
        # Python prints the traceback only after the guard has been taken off.
        sys.excepthook = guarded_streams()(sys.excepthook)
        raise
    finally:
        gc.freeze()


def positive(text: str) -> int:
    """Parse an argument that counts something."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def seed(text: str) -> int:
    """Parse a random seed."""
    if not text.isdecimal() or int(text) >= 2**32:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 to {2**32 - 1}")
    return int(text)


def add_config_options(parser: argparse.ArgumentParser) -> None:
    """Add ``--cfg-options``, whose value goes to ``load_config``."""
    parser.add_argument(
        "--cfg-options",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY=VALUE",
        help="override settings of the config, as in model.backbone.frozen=True",
    )


def add_group_pattern(parser: argparse.ArgumentParser) -> None:
    """Add the flag that says which clips come from one recording."""
    parser.add_argument(
        "--group-pattern",
        metavar="REGEX",
        help="the part of a clip's name that names its recording or person (default: read groups.txt, if any)",
    )


def add_job_options(parser: argparse.ArgumentParser) -> None:
    """Add the flags that MMAction2's train and test scripts share."""
    parser.add_argument("--work-dir", help="output folder (default: work_dirs/<config name>)")
    add_config_options(parser)
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: the GPU, if there is one)")
    parser.add_argument("--launcher", choices=["none", "pytorch", "slurm", "mpi"], default="none", help="job launcher")
    parser.add_argument("--local_rank", "--local-rank", type=int, default=0, help="set by the launcher")


def _summary(script: Path) -> str:
    docstring = ast.get_docstring(ast.parse(script.read_text(encoding="utf-8"))) or ""
    return docstring.partition("\n")[0]


def main() -> None:
    """Run ``tools/NAME.py`` as ``sact NAME``."""
    scripts = {path.stem: path for path in sorted((RESOURCES / "tools").glob("*.py"))}
    parser = argparse.ArgumentParser(
        prog="sact",
        usage="sact COMMAND [arguments]",
        description="Few-shot action recognition. `sact COMMAND --help` lists a command's arguments.",
        epilog="commands:\n" + "\n".join(f"  {name:14}{_summary(path)}" for name, path in scripts.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", choices=scripts, metavar="COMMAND", help="one of the commands below")
    parser.add_argument("--version", action="version", version=__version__)
    with guarded_streams():
        command = parser.parse_args(sys.argv[1:2] or ["--help"]).command
    del sys.argv[1]
    runpy.run_path(str(scripts[command]), run_name="__main__")
