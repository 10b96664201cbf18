"""What is known of one of the user's examples."""

from dataclasses import dataclass
from typing import Any


@dataclass
class Example:
    """An example clip.

    Attributes:
        name: Its class and file name.
        label: Its class.
        digest: Of its content.
        seconds: The length of its action.
        sketch: Its ``motion_sketch``.
        group: The recording that it was cut from, if stated.
        scene: Its ``scene_sketch``.
        moves: Whether anything in it moves.
        motion: What finding events needs to know of its timing.
    """

    name: str
    label: str
    digest: str
    seconds: float
    sketch: str | None
    group: str | None
    scene: str | None = None
    moves: bool = True
    motion: dict[str, Any] | None = None
