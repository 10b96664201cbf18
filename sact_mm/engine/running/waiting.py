"""Telling a user that a run waits for its data, and what to do about it."""

from logging import Logger

from sact_mm.engine.loading import EpisodeLoader

# Above this share of the time, feeding the device is the cheapest way to a faster run.
TOLERATED_SHARE = 0.2
# Over less time than this, one slow read could decide, and there is little to gain.
LEAST_SECONDS = 30


class WaitWarning:
    """Adds up the time of a run's updates, and warns once if too much of it went on waiting for data."""

    def __init__(self, loader: EpisodeLoader, logger: Logger) -> None:
        self.loader, self.logger = loader, logger
        self.waited = self.seconds = 0.0
        self.said = False

    def add(self, waited: float, seconds: float) -> None:
        """Count an update that took ``seconds``, of which it ``waited``."""
        self.waited += waited
        self.seconds += seconds
        if not self.said and self.seconds >= LEAST_SECONDS and self.waited > TOLERATED_SHARE * self.seconds:
            self.said = True
            share = self.waited / self.seconds
            self.logger.warning(f"Training has spent {share:.0%} of its time waiting for data. {self.loader.remedy()}")
