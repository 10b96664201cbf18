"""Put configs, tools, benchmarks and the model index where mim looks for them. Metadata is in pyproject.toml."""

import shutil
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py
from setuptools.command.dist_info import dist_info

ROOT = Path(__file__).resolve().parent
RESOURCES = ("benchmarks", "configs", "tools", "model-index.yml")


class BuildWithResources(build_py):
    """Fill ``sact_mm/.mim``: with copies, or with links in an editable install."""

    def run(self) -> None:
        super().run()
        folder = (ROOT if self.editable_mode else Path(self.build_lib)) / "sact_mm" / ".mim"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        for name in RESOURCES:
            if self.editable_mode:
                (folder / name).symlink_to(Path("..", "..", name))
            elif (ROOT / name).is_dir():
                shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
            else:
                shutil.copy(ROOT / name, folder)


class DistInfoForMim(dist_info):
    """Let mim and MMEngine find an editable install.

    Both join site-packages with the first line of ``top_level.txt``, so an absolute path there wins.
    """

    def run(self) -> None:
        super().run()
        if "editable_wheel" in self.distribution.commands:
            Path(self.dist_info_dir, "top_level.txt").write_text(f"{ROOT / 'sact_mm'}\nsact_mm\n", encoding="utf-8")


if __name__ == "__main__":  # The light install imports this file for BuildWithResources.
    setup(cmdclass={"build_py": BuildWithResources, "dist_info": DistInfoForMim})
