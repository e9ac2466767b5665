"""Finding the task for an experiment or for a model. Each says what it is, so a new one needs no entry here."""

import pkgutil
from collections.abc import Iterator
from functools import cache
from importlib import import_module

from torch import nn

from visrec_torch import tasks
from visrec_torch.errors import InputError
from visrec_torch.tasks.base import Task


@cache
def _import_tasks() -> None:
    for module in pkgutil.walk_packages(tasks.__path__, f"{tasks.__name__}."):
        import_module(module.name)


def _subclasses(base: type[Task] = Task) -> Iterator[type[Task]]:
    _import_tasks()
    for subclass in base.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)


def task_named(name: object) -> type[Task]:
    """The one that an experiment's `task` names."""
    by_name = {task.name: task for task in _subclasses() if "name" in vars(task)}
    if not isinstance(name, str) or name not in by_name:
        raise InputError(f"task must be {' or '.join(sorted(by_name))}, not {name!r}.")
    return by_name[name]


def task_for(model: nn.Module) -> type[Task]:
    """The one that evaluates this model's class, or else its nearest base class."""
    by_class = {model_class: task for task in _subclasses() for model_class in vars(task).get("evaluates", ())}
    for model_class in type(model).__mro__:
        if model_class in by_class:
            return by_class[model_class]
    raise InputError(f"The checkpoint holds a {type(model).__name__}, and not a whole classifier or detector.")
