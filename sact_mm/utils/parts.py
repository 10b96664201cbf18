"""Checking settings against annotations, and building registered parts, with a message in place of a traceback."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any, get_type_hints

from mmengine.registry import Registry
from pydantic import ConfigDict, TypeAdapter, ValidationError
from typing_extensions import is_typeddict

from sact_mm.errors import UserError
from sact_mm.utils.code import LIBRARIES, package_of

# Strict, because `frozen=no` would be true and `shot=True` would be 1.
STRICT = ConfigDict(strict=True, allow_inf_nan=False, arbitrary_types_allowed=True)


@cache
def _adapter(annotation: Any) -> TypeAdapter:
    return TypeAdapter(annotation, config=None if is_typeddict(annotation) else STRICT)


def check_value(where: str, annotation: Any, value: Any) -> None:
    """Refuse a setting that is not of the annotated type and range. ``where`` is its dotted name."""
    try:
        _adapter(annotation).validate_python(value)
    except ValidationError as error:
        faults = [(_place(where, value, fault), fault) for fault in error.errors()]
        # Each member of a union reports a fault. The deepest is that of the member that was meant.
        place, first = max(faults, key=lambda each: each[0].count("."))
        if first["type"] == "extra_forbidden":
            raise UserError(f"{place} is not a setting.") from None
        if first["type"] == "missing":
            raise UserError(f"{place} is missing.") from None
        wanted = dict.fromkeys(fault["msg"].removeprefix("Input should be ") for at, fault in faults if at == place)
        joined = ", or ".join(wanted)
        verb = " must be" if first["msg"].startswith("Input should be ") else ":"
        message = f"{place}{verb} {joined}; got {first['input']!r}."
        if type(first["input"]) in (int, float) and "a valid string" in wanted:
            message += " If that is a name, write it in quotes in the config file, or as a path that starts with ./"
        raise UserError(message) from None


def _place(where: str, value: Any, fault: Any) -> str:
    """Follow a fault's path through the value, leaving out the labels of unions' members."""
    path = [where]
    for step in fault["loc"]:
        if (isinstance(value, Mapping) and step in value) or (
            isinstance(value, list | tuple) and isinstance(step, int)
        ):
            path, value = [*path, step], value[step]
    if fault["type"] == "missing":
        path.append(fault["loc"][-1])
    return ".".join(map(str, path)).lstrip(".")


@contextmanager
def blaming(where: str) -> Iterator[None]:
    """Report what a library raises on bad settings as a mistake in the config at ``where``."""
    try:
        yield
    except UserError:
        raise
    except (TypeError, ValueError, KeyError, IndexError, AttributeError, AssertionError, RuntimeError) as error:
        raise UserError(f"{where} cannot be built: {type(error).__name__}: {error}") from error


def part_class(registry: Registry, where: str, config: Mapping[str, Any]) -> Any:
    """Return the class that a config names."""
    kind = config.get("type") if isinstance(config, Mapping) else None
    cls = registry.get(kind) if isinstance(kind, str) else kind
    if not callable(cls):
        raise UserError(f"{where}.type is {kind!r}, which is not registered. Is its module in custom_imports?")
    return cls


def check_arguments(cls: Any, where: str, settings: Mapping[str, Any], **given: Any) -> dict[str, Any]:
    """Check settings against a class, and return them with every default filled in.

    Only this package's annotations are enforced: the libraries' are often wrong, and a plugin's may be.

    Args:
        where: The settings' place, such as ``model.head``, for messages.
        given: Arguments that the caller will add.
    """
    try:
        bound = inspect.signature(cls).bind(**{**given, **settings})
    except TypeError as error:
        raise UserError(f"{where}: {cls.__name__} {error}.") from error
    if package_of(cls.__init__) == "sact_mm":
        # The runner is annotated by name only, to keep imports acyclic.
        hints = get_type_hints(cls.__init__, localns={"FewShotRunner": Any}, include_extras=True)
        for name in sorted(settings.keys() & hints.keys()):
            check_value(f"{where}.{name}", hints[name], settings[name])
    bound.apply_defaults()
    return {key: value for key, value in bound.arguments.items() if key not in given}


def part_settings(registry: Registry, where: str, config: Mapping[str, Any], **given: Any) -> dict[str, Any]:
    """Check a config as ``check_arguments`` does, and return it with its type's name and every default."""
    cls = part_class(registry, where, config)
    settings = {key: value for key, value in config.items() if key not in ("type", "_scope_")}
    return {"type": cls.__name__, **check_arguments(cls, where, settings, **given)}


def with_defaults(registry: Registry, config: Mapping[str, Any]) -> dict[str, Any]:
    """Fill in the options that a stored config lacks. An option's default is how its class behaved without it."""
    kind = config.get("type")
    cls = registry.get(kind) if isinstance(kind, str) and kind.isidentifier() else None
    options = inspect.signature(cls).parameters.values() if cls else ()
    return {**{each.name: each.default for each in options if each.default is not each.empty}, **config}


def build_part(registry: Registry, where: str, config: Mapping[str, Any], **given: Any) -> Any:
    """Build a registered class, naming a wrong type or setting. A fault in a plugin's code keeps its traceback."""
    part_settings(registry, where, config, **given)
    with blaming(where) if package_of(part_class(registry, where, config)) in LIBRARIES else nullcontext():
        return registry.build(config, default_args=given)
