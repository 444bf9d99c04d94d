"""The tables of docs/settings.md, from the settings classes and their comments. Run it to bring the page up to date."""

import ast
import inspect
import json
import re
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic import BaseModel

from dseta.settings import Settings

PAGE = Path(__file__).parents[2] / "docs" / "settings.md"
MARK = "<!-- The rest is written by `python -m tests.support.settings_page`. -->\n"
BOUNDS = {"ge": "at least", "gt": "above", "le": "at most", "lt": "below"}


def page():
    return PAGE.read_text().partition(MARK)[0] + MARK + "".join(_tables(Settings, ()))


def _tables(section, path):
    inner = {name: kind for name, field in section.model_fields.items() if (kind := _section_of(field.annotation))}
    yield f"\n## `[{'.'.join(path)}]`\n\n" if path else "\n## Top level\n\n"
    if path and section.__doc__:
        yield f"{section.__doc__}\n\n"
    yield "| setting | default | meaning |\n|---|---|---|\n"
    comments = _comments(section)
    for name, field in section.model_fields.items():
        if name not in inner:
            meaning = "; ".join(filter(None, [comments[name], *_limits(field)]))
            yield f"| `{name}` | {_default(field)} | {meaning} |\n"
    for name, kind in inner.items():
        if section.model_fields[name].repr:
            yield from _tables(kind, (*path, name))


def _section_of(annotation):
    kinds = (annotation, *get_args(annotation))
    return next((kind for kind in kinds if inspect.isclass(kind) and issubclass(kind, BaseModel)), None)


def _comments(section):
    """Each field's is at the end of its line, or on the line above."""
    lines, found = inspect.getsource(section).splitlines(), {}
    for node in ast.parse("\n".join(lines)).body[0].body:
        if isinstance(node, ast.AnnAssign):
            comment = re.search(r"  # (.*)", lines[node.end_lineno - 1]) or re.match(
                r" +# (.*)", lines[node.lineno - 2]
            )
            found[node.target.id] = comment and comment[1]
    return found


def _default(field):
    if field.is_required():
        return "required"
    default = field.get_default(call_default_factory=True)
    return "" if default in (None, (), {}) else f"`{json.dumps(default)}`"


def _limits(field):
    for kind in (field.annotation, *get_args(field.annotation)):
        if get_origin(kind) is Literal:
            which = "the keys are" if get_origin(field.annotation) is dict else "one of"
            yield f"{which} {', '.join(f'`{choice}`' for choice in get_args(kind))}"
    for rule in field.metadata:
        yield from (f"{words} {getattr(rule, name)}" for name, words in BOUNDS.items() if hasattr(rule, name))


if __name__ == "__main__":
    PAGE.write_text(page())
