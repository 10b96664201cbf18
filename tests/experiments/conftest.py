from concurrent.futures import ThreadPoolExecutor

import pytest


@pytest.fixture
def cells_in_this_process(monkeypatch):
    """Autograd may not survive a fork from a process in which other tests have used it."""
    monkeypatch.setattr("sact_mm.experiments.grid.ProcessPoolExecutor", lambda *_, **__: ThreadPoolExecutor(1))
