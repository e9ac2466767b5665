"""Reading code: signatures, and hashes by which a stored result is not taken for that of other code."""

import ast
import hashlib
import inspect
import secrets
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any

_PACKAGE = Path(__file__).parents[1]
_INSTALLED = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")]
# An annotation may name what was imported only for type checking, so none is evaluated. Python 3.12, on which
# `make gpu` runs, evaluates none here.
_UNEVALUATED: dict[str, Any] = {}
if sys.version_info >= (3, 14):
    from annotationlib import Format

    _UNEVALUATED["annotation_format"] = Format.FORWARDREF


@cache
def library_digest() -> str:
    """Of visrec_torch itself."""
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(_PACKAGE.rglob("*.py")))).hexdigest()


def plugin_digest(definitions: Iterable[Any]) -> str:
    """Of the files that define these classes or functions, and of the user's files that those import.

    visrec_torch's, torch's and timm's are left out. Code that was typed at a prompt has no file, and so never
    matches again.
    """
    sources: dict[str, bytes] = {}
    for definition in definitions:
        module = getattr(definition, "__module__", None) or ""
        if module.partition(".")[0] in ("visrec_torch", "torch", "timm", "builtins"):
            continue
        if file := getattr(sys.modules.get(module), "__file__", None):
            _add_with_imports(module, Path(file), sources)
        else:
            try:
                sources[definition.__qualname__] = inspect.getsource(definition).encode()
            except (OSError, TypeError):
                return secrets.token_hex()
    return hashlib.sha256(repr(sorted(sources.items())).encode()).hexdigest()


def _add_with_imports(module: str, file: Path, sources: dict[str, bytes]) -> None:
    if module in sources:
        return
    sources[module] = file.read_bytes()
    if file.suffix != ".py":
        return
    package = module if file.name == "__init__.py" else module.rpartition(".")[0]
    for name in _imported_names(sources[module], package):
        top = name.partition(".")[0]
        # Other installed libraries are not followed, but an installed plugin's own files are.
        followed = top == module.partition(".")[0] or (top != "visrec_torch" and _is_the_users(_file_of(top)))
        if followed and (imported := _file_of(name)):
            _add_with_imports(name, imported, sources)


def _imported_names(source: bytes, package: str) -> Iterator[str]:
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                parent = resolve_name("." * node.level + (node.module or ""), package)
                yield from (parent, *(f"{parent}.{alias.name}" for alias in node.names))


def _file_of(module: str) -> Path | None:
    try:
        spec = find_spec(module)
    except (ImportError, AttributeError, ValueError):  # the name is a function or a constant
        return None
    return Path(spec.origin) if spec and spec.origin and spec.has_location else None


def _is_the_users(file: Path | None) -> bool:
    """A folder of modules with no `__init__.py` has no file, and counts as the user's."""
    installed = file is not None and (
        any(map(file.is_relative_to, _INSTALLED)) or {"site-packages", "dist-packages"} & set(file.parts)
    )
    return not installed


def parameters_of(target: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(target, **_UNEVALUATED).parameters
