"""What is known of the user's examples, and of their groups."""

from dataclasses import dataclass
from typing import Any, NamedTuple

# The class of time that is idle, whether somebody marked it so or nobody marked it.
BACKGROUND = "(background)"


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
        motion: For a sliding window: the ``activity``, which is the share of the picture that moves at a busy moment;
            whether the picture ``returns`` to how it began, just once; and the seconds of a longer range, ``active``.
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


class Grouping(NamedTuple):
    """The examples' groups.

    Attributes:
        numbers: One for each example; a group shares its number.
        duplicates: Pairs that are the same clip.
        scenes: The groups that nobody stated.
        one_scene: Whether a group was too large to leave out, and was split.
    """

    numbers: list[int]
    duplicates: list[tuple[int, int]]
    scenes: list[list[int]]
    one_scene: bool
