"""Running the commands of docs/data.md."""

import shlex

from tests.helpers import blocks, tool


def run_documented(start):
    """Run the first command of the manual that starts so."""
    lines = "".join(blocks("docs/data.md", "bash")).splitlines()
    line = next(line for line in lines if line.startswith(f"sact prepare_data {start}"))
    assert tool(*shlex.split(line, comments=True)[1:]) == 0
