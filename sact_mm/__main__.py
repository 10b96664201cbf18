"""``python -m sact_mm`` is the ``sact`` command."""

from sact_mm.cli import main

if __name__ == "__main__":
    main()
