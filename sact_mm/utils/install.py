"""Telling a user of the light install that something needs the full one."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from sact_mm.errors import UserError

# The light install has none of these, though its environment may have one for another program.
FULL_INSTALL_PACKAGES = ("torch", "mmengine", "mmaction")


@contextmanager
def explain_light_install() -> Iterator[None]:
    """Turn the failed import of a package that the light install leaves out into one message with the remedy."""
    try:
        yield
    except ModuleNotFoundError as error:
        if all(find_spec(name) for name in FULL_INSTALL_PACKAGES):
            raise
        raise UserError(
            f"This needs the full install of sact_mm: {error.name} is missing. The light install runs only exported "
            "classifiers, as in `sact classify FILE.onnx VIDEO`. For the rest, such as making that file with "
            "`sact export`, run `pip install .` in a checkout, in a new environment."
        ) from None
