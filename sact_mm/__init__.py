"""Few-shot action recognition for MMAction2.

Importing this package is cheap. Importing ``sact_mm.engine`` registers every component.
"""

__version__ = "0.3.0.dev0"
