"""Pictures of a test run: the confusion matrix, accuracy by class and the worst episodes."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sact_mm.datasets.episodes import seeded
from sact_mm.datasets.episodic import EpisodicDataset
from sact_mm.evaluation.outcomes import NO_CLIP, Outcomes
from sact_mm.visualization.canvas import canvas, check_figure, fit

WORST_EPISODES = 5
MOST_CLIPS = 5
CLIP_INCHES, NAME_INCHES = 2.1, 1.4


def _heading(title: str, marks: Sequence[str], inches: float) -> str:
    return fit(f"{title}, with {', '.join(marks)}" if marks else title, inches - 0.4, 4)


def _confusion(path: Path, names: list[str], outcomes: Outcomes, marks: Sequence[str]) -> None:
    counts = outcomes.confusion(len(names))
    shares = 100 * counts / np.maximum(1, counts.sum(1, keepdims=True))
    side = min(30.0, 3.5 + 0.3 * len(names) + 0.05 * min(50, max(map(len, names))))
    with canvas(path, side + 1, side) as figure:
        figure.suptitle(_heading("Confusion over all episodes", marks, side), size=9)
        axes = figure.subplots()
        picture = axes.imshow(shares, "Blues", vmin=0, vmax=100, aspect="auto")
        figure.colorbar(picture, label="% of the class's queries")
        labels = [fit(name, 3) for name in names]
        axes.set_xticks(range(len(names)), labels, rotation=45, ha="right", rotation_mode="anchor")
        axes.set_yticks(range(len(names)), labels)
        axes.set(xlabel="Predicted", ylabel="True")
        for row, col in np.argwhere(shares >= 0.5):
            colour = "white" if shares[row, col] > 60 else "black"
            axes.text(col, row, f"{shares[row, col]:.0f}", ha="center", va="center", color=colour, fontsize=7)


def _per_class(path: Path, names: list[str], outcomes: Outcomes, marks: Sequence[str]) -> None:
    ranked = sorted(outcomes.per_class(names).items(), key=lambda item: item[1])
    with canvas(path, 7, min(60.0, 1.2 + 0.25 * len(ranked))) as figure:
        figure.suptitle(_heading("Accuracy by class", marks, 7), size=9)
        axes = figure.subplots()
        bars = axes.barh(range(len(ranked)), [value for _, value in ranked])
        axes.bar_label(bars, fmt="%.1f", padding=2)
        axes.set_yticks(range(len(ranked)), [fit(name, 3.5) for name, _ in ranked])
        axes.set(xlim=(0, 115), xticks=range(0, 101, 20), xlabel="Accuracy (%)")


def _episode(path: Path, dataset: EpisodicDataset, outcomes: Outcomes, index: int, marks: Sequence[str]) -> None:
    classes, support, query, predicted = (part[index] for part in outcomes[:4])
    names = [dataset.class_names[position] for position in classes]
    titles = [
        f"{role} {at + 1} of {clips.shape[1]}"
        for role, clips in (("Support", support), ("Query", query))
        for at in range(min(MOST_CLIPS, clips.shape[1]))
    ]
    # Where there is no room for all the queries, those that went wrong come first.
    order = np.argsort(outcomes.correct[index], axis=1, kind="stable")[:, :MOST_CLIPS]
    shots, width = min(MOST_CLIPS, support.shape[1]), NAME_INCHES + 0.2 + (CLIP_INCHES + 0.1) * len(titles)
    with canvas(path, width, 0.7 + 0.15 * bool(marks) + 1.4 * len(classes)) as figure:
        accuracy = f"Episode {index}, three frames of each clip: {outcomes.per_episode[index]:.0f}% correct"
        figure.suptitle(_heading(accuracy, marks, width), size=9)
        for label, row in enumerate(figure.subplots(len(classes), len(titles))):
            row[0].set_ylabel(fit(names[label], NAME_INCHES, 4), rotation=0, ha="right", va="center")
            for at, position in enumerate([*support[label, :shots], *query[label, order[label]]]):
                row[at].set(xticks=[], yticks=[], frame_on=False)
                row[at].set_title("" if label else titles[at], weight="bold")
                if position == NO_CLIP:
                    continue
                with seeded(0):
                    frames = dataset.run_pipeline(position)["imgs"]
                row[at].imshow(np.concatenate([frames[0], frames[len(frames) // 2], frames[-1]], axis=1))
                text, colour = fit(Path(dataset.clips[position].path).name, CLIP_INCHES - 0.1, 2), "dimgray"
                if at >= shots:
                    given = predicted[label, order[label, at - shots]]
                    verdict = "correct" if given == label else f"taken for {names[given]}"
                    text += f"\n{fit(verdict, CLIP_INCHES - 0.1, 2)}"
                    colour = "green" if given == label else "red"
                row[at].set_xlabel(text, color=colour, labelpad=2)


def outcome_paths(folder: Path, suffix: str = ".png", episodes: int = WORST_EPISODES) -> list[Path]:
    """Name the pictures of a test, and refuse a folder that cannot take them. ``suffix`` is png or pdf."""
    stems = ["confusion", "per_class", *(f"worst_{rank + 1}" for rank in range(min(WORST_EPISODES, episodes)))]
    paths = [folder / f"{stem}.{suffix.lstrip('.')}" for stem in stems]
    for path in paths:
        check_figure(path)
    return paths


def draw_outcomes(
    dataset: EpisodicDataset, outcomes: Outcomes, folder: Path, suffix: str = ".png", marks: Sequence[str] = ()
) -> list[Path]:
    """Write the pictures to a folder, with a result's ``marks`` in their headings, and return their paths."""
    paths = outcome_paths(folder, suffix, len(outcomes.per_episode))
    _confusion(paths[0], dataset.class_names, outcomes, marks)
    _per_class(paths[1], dataset.class_names, outcomes, marks)
    for path, index in zip(paths[2:], np.argsort(outcomes.per_episode, kind="stable"), strict=False):
        _episode(path, dataset, outcomes, index, marks)
    return paths
