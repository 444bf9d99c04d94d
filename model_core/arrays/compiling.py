"""numba's compiler, with a cache that cannot go stale: its own watches only the file that a kernel is in."""

import dis
import sys
from annotationlib import Format, get_annotations
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import Enum, EnumType
from functools import cache
from hashlib import sha256
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeAliasType, cast, get_args

import numba
import numpy as np

_LIBRARIES = {"llvmlite", "numba", "numpy", *sys.stdlib_module_names}  # their versions stand for them


def compiled[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    """A digest of all that it uses names its cache files. That is taken at the first call, when all of it exists."""
    code, name = function.__code__, function.__qualname__
    if "@pytest_ar" in function.__globals__:  # pytest rewrites the asserts of a plugin's package, past numba's grasp
        function.__code__ = _as_written(code.co_filename)[code.co_qualname, code.co_firstlineno]
    dispatcher: Any = numba.njit(**options)(function)

    def compile_first(signature: Any) -> Any:
        key = repr([np.__version__, _described(dispatcher, [])])
        function.__qualname__ = f"{name}_{sha256(key.encode()).hexdigest()[:16]}"
        with suppress(RuntimeError, OSError):  # with nowhere to write, each process compiles for itself
            dispatcher.enable_caching()
        vars(dispatcher).pop("compile", None)
        return dispatcher.compile(signature)

    dispatcher.compile = compile_first
    return cast(Function, dispatcher)


def _described(value: Any, seen: list[object]) -> object:
    """What is the same in every process, and differs if the machine code would."""
    match value:
        case np.ndarray():
            parts: Any = value.dtype, value.shape, sha256(value.tobytes()).digest()
        case tuple() | list():
            parts = type(value), *value
        case set() | frozenset():
            parts = sorted(map(repr, value))
        case dict():
            parts = value.items()
        case Enum():
            parts = type(value), value.name
        case CodeType():
            parts = value.co_code, value.co_consts, value.co_names, value.co_varnames, value.co_exceptiontable
        case TypeAliasType():
            parts = [value.__value__] if _is_new(value, seen) else []
        case _ if get_args(value):
            parts = get_args(value)
        case ModuleType():
            return value.__name__
        case _ if not (callable(value) and hasattr(value, "__name__")):
            return repr(value)
        case _ if _is_library(getattr(value, "__module__", "numpy")) or not _is_new(value, seen):
            return getattr(value, "__module__", ""), value.__name__
        case EnumType():
            parts = [(name, member.value) for name, member in cast(Any, value).__members__.items()]
        case type():  # numba tells named tuples apart by class, whatever the order of their fields
            parts = getattr(value, "_fields", ()), getattr(value, "_field_defaults", ()), _annotations(value)
        case FunctionType():
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            parts = value.__code__, value.__defaults__, cells, _annotations(value), _globals_of(value)
        case _:  # a kernel or an intrinsic
            parts = value.__wrapped__, getattr(value, "targetoptions", None)
    return [_described(part, seen) for part in parts]


def _is_new(value: object, seen: list[object]) -> bool:
    seen.append(value)
    return not any(value is other for other in seen[:-1])


def _is_library(module: str) -> bool:
    return module.partition(".")[0] in _LIBRARIES


def _annotations(value: Any) -> dict[str, Any]:
    return get_annotations(value, format=Format.FORWARDREF)


def _globals_of(function: FunctionType) -> list[object]:
    found: list[object] = []
    for code in _nested(function.__code__):
        value = None
        for step in dis.get_instructions(code):
            if step.opname == "LOAD_GLOBAL":
                found.append(value := function.__globals__.get(step.argval))
            elif step.opname == "LOAD_ATTR" and isinstance(value, ModuleType) and not _is_library(value.__name__):
                found.append(value := getattr(value, step.argval, None))
    return found


@cache
def _as_written(path: str) -> dict[tuple[str, int], CodeType]:
    module = compile(Path(path).read_bytes(), path, "exec")
    return {(code.co_qualname, code.co_firstlineno): code for code in _nested(module)}


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
