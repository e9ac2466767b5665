"""The types and ranges of settings, checked before any work.

An experiment is a tree of `_target_`s, so its schema is their signatures. Values are converted by OmegaConf's typed
nodes, as in any structured config: `no` is false, and `1.5` is no whole number.
"""

import difflib
import inspect
import math
import pkgutil
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from omegaconf import BooleanNode, FloatNode, IntegerNode, OmegaConf, StringNode, ValidationError

from visrec_torch._utils.source_code import parameters_of
from visrec_torch.errors import InputError
from visrec_torch.run.stored_settings import MOVED_TARGETS
from visrec_torch.tasks.classification.config import Feature, Method

Section = object  # whatever a section's `_target_` builds


@dataclass
class Duration:
    weeks: float = 0
    days: float = 0
    hours: float = 0
    minutes: float = 0
    seconds: float = 0
    milliseconds: float = 0


@dataclass
class Trainer:
    """The arguments of Lightning's `Trainer` that have a meaning without an optimiser."""

    accelerator: Literal["auto", "cpu", "cuda", "gpu"] | None = "auto"
    devices: int | list[int] | Literal["auto"] = 1
    logger: Section | list[Section] | bool | None = None
    max_time: str | Duration | None = None
    precision: Literal[32, "32", "32-true"] | None = None  # each solver chooses its own
    callbacks: Section | list[Section] | None = None
    profiler: Section | Literal["simple", "advanced", "pytorch"] | None = None
    deterministic: bool | Literal["warn"] | None = None
    benchmark: bool | None = None


@dataclass
class Load:
    min_height: float | None = None
    max_height: float | None = None
    longest: int | None = None
    exact: bool = False
    viewpoints: bool | None = None


@dataclass(kw_only=True)
class Job:
    """What training and evaluation share. `data` and `model` have their own schemas."""

    seed: int
    output_dir: str | None
    overwrite: bool
    task: str
    metric: Literal["accuracy", "error", "balanced_accuracy", "balanced_error", "ap", "detection_rate"]
    name: str
    title: str
    trainer: Trainer
    report: dict[str, Section | None]
    sample: str | None = None
    data: Any = None


@dataclass(kw_only=True)
class TrainingJob(Job):
    model: Any
    real_command: str = ""


@dataclass(kw_only=True)
class EvaluationJob(Job):
    checkpoint: str
    load: Load


_NODES: dict[type, Any] = {bool: BooleanNode, int: IntegerNode, float: FloatNode, str: StringNode}
_WORDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text", NoneType: "null"}
_SCHEMAS = (Trainer, Duration, Load, Feature, Method)
_HYDRAS_OWN = ("_target_", "_partial_", "_recursive_", "_convert_", "_args_")
# Every number that visrec_torch's own targets take is above zero, but for those of these names.
_RANGES: dict[str, tuple[float, float]] = {
    **dict.fromkeys(("coef0", "paper", "tables", "devices"), (-math.inf, math.inf)),
    **dict.fromkeys(("blurred", "contrast", "count", "draw", "eta", "levels", "limit", "margin"), (0, math.inf)),
    **dict.fromkeys(("adaptations", "partners", "sharp", "smoothing", "Load.longest"), (0, math.inf)),
    **dict.fromkeys(("crop", "false_rate", "lighting", "occlusion", "shrinkages"), (0, 1)),
    **dict.fromkeys(("folds", "feature_folds", "search_limit"), (2, math.inf)),
    **dict.fromkeys(("ColourHistogram.levels", "DPMConfig.levels"), (1, math.inf)),
    **{f"Duration.{field.name}": (0, math.inf) for field in fields(Duration)},
    "seed": (0, 2**32 - 1),
}
_MAY_BE_EMPTY = ("copies", "printed", "rows", "methods", "features", "sharp", "blurred", "names", "conditions")
_FOR_ANY_READER = {"classes": Any, "crop": list[float] | None}


class _Mismatch(Exception):
    pass


def no_such_setting(key: str, names: Iterable[str]) -> InputError:
    """`names` are the valid ones beside `key`."""
    section, dot, name = key.rpartition(".")
    by_case = {str(valid).lower(): str(valid) for valid in names if valid not in _HYDRAS_OWN}
    close = difflib.get_close_matches(name.lower(), by_case, 1, 0.5)
    advice = (
        f"Did you mean {section}{dot}{by_case[close[0]]}?" if close else f"There are: {', '.join(by_case.values())}."
    )
    return InputError(f"Nothing reads the setting {key}. {advice}")


def targets_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        if isinstance(value, dict) and isinstance(value.get("_target_"), str):
            yield value["_target_"]
        for item in value.values() if isinstance(value, dict) else value:
            yield from targets_in(item)


def locate(target: Any, key: str = "_target_") -> Any:
    if isinstance(target, str) and target in MOVED_TARGETS:
        raise InputError(f"{target}, which {key} names, is now {MOVED_TARGETS[target]}. Change the _target_.")
    try:
        return pkgutil.resolve_name(target)
    except (ImportError, ValueError, AttributeError, TypeError) as cause:
        raise InputError(
            f"Cannot import {target}, which {key} names: {cause}. Code of your own needs --plugin."
        ) from None


class Schema:
    """Checks settings in place. A key that no signature has must be a variable: one that others refer to."""

    def __init__(self, is_variable: Callable[[str], bool]) -> None:
        self.is_variable = is_variable

    def check_job(self, settings: dict[str, Any]) -> None:
        from visrec_torch.tasks.registry import task_named  # which imports Lightning, as `check` need not

        task = task_named(settings.get("task"))
        if "checkpoint" in settings:
            reports = [key for key in settings if str(key).endswith("_report")]  # one for each kind of model
            self._check_arguments(settings, EvaluationJob, "", skipped=["data", *reports])
            for key in reports:
                self._checked(settings[key], dict[str, Section | None], key, None)
        else:
            self._check_arguments(settings, TrainingJob, "", skipped=["data", "model"])
            if settings["metric"] not in (*task.metric_names, "accuracy"):  # which is the default
                names = " or ".join(task.metric_names)
                raise InputError(f"For this task, metric must be {names}, not {settings['metric']}.")
            model = settings["model"]
            if not isinstance(model, dict):
                raise InputError(f"model must be a section of settings, not {model!r}.")
            target = locate(model["_target_"], "model") if "_target_" in model else task.config_class
            self._check_arguments(model, target, "model.")
        self.check_data(settings.get("data"))
        if (settings.get("data") or {}).get("crop") is not None and not self.is_variable("data.crop"):
            raise InputError("Nothing reads the setting data.crop in this job. The image classifiers' training does.")

    def check_reading(self, settings: dict[str, Any]) -> None:
        """For `check`, which takes a training's settings and reads the data alone."""
        names = list(parameters_of(TrainingJob))
        for key in settings:
            if key not in names and not self.is_variable(key):
                raise no_such_setting(key, names)
        self.check_data(settings["data"])

    def check_data(self, data: Any) -> None:
        if data is not None:
            if not (isinstance(data, dict) and "_target_" in data):
                raise InputError("Choose the kind of data first, as in data=folder.")
            self._check_arguments(data, locate(data["_target_"], "data"), "data.", skipped=_FOR_ANY_READER)
            if "crop" in data:
                data["crop"] = self._checked(data["crop"], _FOR_ANY_READER["crop"], "data.crop", (0, 1))

    def _descend(self, value: Any, key: str) -> None:
        if isinstance(value, dict) and "_target_" in value:
            self._check_arguments(value, locate(value["_target_"], key), f"{key}.")
        elif isinstance(value, dict | list):
            for name, item in value.items() if isinstance(value, dict) else enumerate(value):
                self._descend(item, f"{key}.{name}")

    def _check_arguments(
        self, section: dict[str, Any], target: Any, prefix: str, skipped: Collection[str] = ()
    ) -> None:
        try:
            parameters = parameters_of(target)
        except (TypeError, ValueError):  # it is written in C
            return
        ours = getattr(target, "__module__", "").startswith("visrec_torch.")
        takes_any = not ours and any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        named = {name: p for name, p in parameters.items() if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
        for name, value in section.items():
            key = f"{prefix}{name}"
            if name in _HYDRAS_OWN or name in skipped:
                continue
            if name not in named:
                # A target is called with its whole section, so only other sections can hold variables.
                if not (takes_any or ("_target_" not in section and self.is_variable(key))):
                    raise no_such_setting(
                        key, [*named, *skipped, *(n for n in section if self.is_variable(f"{prefix}{n}"))]
                    )
                continue
            limits = _RANGES.get(f"{getattr(target, '__name__', '')}.{name}", _RANGES.get(name))
            annotation = named[name].annotation
            if not ours:
                annotation = _lenient_type(named[name], value)
                limits = (-math.inf, math.inf)
            section[name] = self._checked(value, annotation, key, limits)
            if ours and section[name] == [] and name not in _MAY_BE_EMPTY:
                raise InputError(f"{key} must not be empty.")
        if "_target_" not in section:
            for name, parameter in named.items():
                if parameter.default is inspect.Parameter.empty and name not in section:
                    raise InputError(f"The experiment lacks the setting {prefix}{name}.")

    def _checked(self, value: Any, annotation: Any, key: str, limits: tuple[float, float] | None) -> Any:
        if isinstance(value, dict) and "_target_" in value:
            self._descend(value, key)
            return value
        options = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)
        # A value that has one of the types already is not converted to another.
        for option in sorted(options, key=lambda option: option is not type(value)):
            try:
                return self._as_type(value, option, key, limits)
            except (_Mismatch, ValidationError):
                continue
        wanted = " or ".join(dict.fromkeys(map(_describe, options)))
        raise InputError(f"{key} must be {wanted}, not {'null' if value is None else repr(value)}.")

    def _as_type(self, value: Any, kind: Any, key: str, limits: tuple[float, float] | None) -> Any:
        origin, inner = get_origin(kind), get_args(kind)
        if kind in (Any, inspect.Parameter.empty):
            self._descend(value, key)
            return value
        if kind is NoneType and value is None:
            return None
        if origin is Literal and value in inner and not isinstance(value, bool):
            return value
        if kind in _NODES and _is_plain(value):
            converted = value if type(value) is kind else OmegaConf.create([_NODES[kind](value)])[0]
            if kind in (int, float):
                _check_range(converted, key, limits)
            # 3 stays 3 where a float is asked for, since a run is known by the hash of its settings.
            return value if kind is float and isinstance(value, int) else converted
        if kind in _SCHEMAS and (isinstance(value, dict) or (kind is Method and not value)):  # null drops a method
            if value:
                self._check_arguments(value, kind, f"{key}.")
            return value
        if origin in (list, Sequence, Iterable) and isinstance(value, list):
            return [self._checked(item, inner[0], f"{key}.{place}", limits) for place, item in enumerate(value)]
        if origin in (dict, Mapping, Iterable) and isinstance(value, dict):
            kind = Any if origin is Iterable else inner[1]
            return {name: self._checked(item, kind, f"{key}.{name}", limits) for name, item in value.items()}
        raise _Mismatch


def _is_plain(value: Any) -> bool:
    return isinstance(value, bool | int | float | str)


def _lenient_type(parameter: inspect.Parameter, value: Any) -> Any:
    """Users' annotations are often loose, or mere text, so only a switch or a number is held to its own."""
    if parameter.annotation is parameter.empty:
        return bool | Any if isinstance(parameter.default, bool) and isinstance(value, str) else Any
    names = set(re.findall(r"\w+", str(parameter.annotation))) - {"class", "typing", "Optional", "Union", "None"}
    if len(names) != 1 or not _is_plain(value):
        return Any
    return {"bool": bool, "int": int | float, "float": float}.get(names.pop(), Any)


def _check_range(number: float, key: str, limits: tuple[float, float] | None) -> None:
    is_hard_margin = number == math.inf and bool({"C", "Cs"} & set(key.split(".")))
    if limits is None and not (0 < number < math.inf or is_hard_margin):
        raise InputError(f"{key} must be a positive number, not {number}.")
    if limits is not None and not limits[0] <= number <= limits[1]:
        low, high = limits
        wanted = "a number" if low == -math.inf else f"at least {low}" if high == math.inf else f"from {low} to {high}"
        raise InputError(f"{key} must be {wanted}, not {number}.")


def _describe(kind: Any) -> str:
    origin = get_origin(kind)
    if origin is Literal:
        return " or ".join(dict.fromkeys(map(str, get_args(kind))))
    if origin in (list, Sequence, Iterable):
        return "a list, as in [1,2]"
    if origin in (dict, Mapping) or kind in _SCHEMAS:
        return "a section of settings"
    return "text" if kind is Path else _WORDS.get(kind, "a section with a _target_")
