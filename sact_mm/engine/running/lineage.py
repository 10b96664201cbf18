"""What weights were trained on, through every checkpoint that they came by, and what that means for a test."""

import re
import unicodedata
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from sact_mm.datasets.episodic import EpisodicDataset
from sact_mm.datasets.prepared import PreparedData
from sact_mm.errors import UserError
from sact_mm.evaluation.compare import data_folder, data_name

Meta = dict[str, Any]


class Lineage(NamedTuple):
    """The training behind some weights. Its fields are keys of a checkpoint's ``meta``.

    Attributes:
        trained_on: The keys of the training classes that are known.
        classes_unknown: Whether there were others, which no checkpoint recorded.
        training_data: Each data set's ``name``, its training ``classes``, and a digest of its training ``clips``.
    """

    trained_on: list[str]
    classes_unknown: bool
    training_data: list[dict[str, Any]]

    def after_training_on(self, dataset: EpisodicDataset) -> "Lineage":
        keys = {_class_key(dataset.data, name) for name in dataset.class_names}
        data = {"name": _name(dataset), "classes": dataset.class_names, "clips": dataset.description["ids_digest"]}
        earlier = [each for each in self.training_data if each != data]
        return Lineage(sorted({*self.trained_on, *keys}), self.classes_unknown, [*earlier, data])

    def seen_classes(self, dataset: EpisodicDataset, allowed: bool) -> list[str] | None:
        """Name a split's classes that the weights were trained on, and refuse them unless they are allowed.

        Returns None if none is known to have been, but that cannot be told of all.
        """
        seen = [name for name in dataset.class_names if _class_key(dataset.data, name) in self.trained_on]
        if seen and not allowed and not self._held_out_by_design(dataset):
            raise UserError(
                f"The weights were trained on {len(seen)} of the {len(dataset.class_names)} classes of the "
                f"{dataset.split} split of {dataset.data.root}, such as {seen[0]!r}, so this would be no few-shot "
                "test. To run it all the same, pass --allow-seen-classes (in a config, allow_seen_classes=True); "
                "the results will say so."
            )
        return None if self.classes_unknown and not seen else seen

    def _held_out_by_design(self, dataset: EpisodicDataset) -> bool:
        """Whether a data set holds out recordings, and its classes were learned from today's training clips alone."""
        data = dataset.data
        if data.held_out != "groups":
            return False
        keys = {_class_key(data, name) for name in dataset.class_names}
        sharing = [each for each in self.training_data if keys & {_class_key(data, name) for name in each["classes"]}]
        return {each.get("clips") for each in sharing} == {data.ids_digest(data.clips("train"))}

    def other_data(self, dataset: EpisodicDataset) -> list[str]:
        """Name the data sets that the weights were trained on, apart from the one that is tested."""
        return sorted({each["name"] for each in self.training_data if not _is_same_data(each, dataset)})


def read_lineage(meta: Meta | None) -> Lineage:
    """Read a checkpoint's lineage. Weights that came from none have an empty one."""
    if meta is None:
        return Lineage([], False, [])
    if "training_data" in meta:
        return Lineage(*(meta[key] for key in Lineage._fields))
    # Up to 0.2.0, a checkpoint names its data only in its config.
    data = {"name": data_folder(meta["config"], "train"), "classes": meta.get("classes", [])}
    classes = meta["trained_on"] if "trained_on" in meta else _listed_classes(meta)
    return Lineage(classes or [], classes is None, [data])


def _listed_classes(meta: Meta) -> list[str] | None:
    """Find the classes of a checkpoint of 0.1.0. It has only a digest of its clips, whose lists may remain."""
    with suppress(UserError, KeyError, TypeError):
        settings = meta["config"]["train_dataloader"]["dataset"]
        data = PreparedData(Path(settings["data_root"]))
        clips = data.clips(settings["split"])
        if data.ids_digest(clips) == meta["recipe"]["training_clips"]:
            return sorted({_class_key(data, data.class_name(clip.label)) for clip in clips})
    return None


def _class_key(data: PreparedData, name: str) -> str:
    """Spell a class so that copies of a data set agree. A bare label means something only in its own folder."""
    if data.names is None:
        return f"{data.root.resolve()}:{name}"
    return re.sub(r"[\s_\[\]-]", "", unicodedata.normalize("NFC", name).casefold())


def _name(dataset: EpisodicDataset) -> str:
    return data_name(dataset.description["name"], dataset.data.root.name)


def _is_same_data(trained: dict[str, Any], dataset: EpisodicDataset) -> bool:
    data = dataset.data
    if trained["name"] not in (_name(dataset), data.root.name):
        return False
    if data.index.get("dataset", "custom") != "custom" or data.names is None:
        return True
    # A user's own data is named by its folder, and many are called `custom`.
    return {_class_key(data, name) for name in trained["classes"]} <= {_class_key(data, name) for name in data.names}
