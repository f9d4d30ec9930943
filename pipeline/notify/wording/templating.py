"""Renders the built-in templates, or a user's own in their place."""

import functools
import json
import logging
import traceback
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any, TypeVar

import jinja2
from jinja2.runtime import Context
from jinja2.sandbox import SandboxedEnvironment
from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup

from pipeline.core.errors import InputError
from pipeline.notify.wording.template_files import TEMPLATES

T = TypeVar("T")
_DICT_ATTRIBUTES = frozenset(dir(dict))

log = logging.getLogger(__name__)


class TemplateError(InputError):
    def __init__(self, name: str, cause: str, line: int | None = None) -> None:
        super().__init__(name, cause, line)  # all of them, so that the error can be pickled

    @classmethod
    def not_json(cls, name: str, error: json.JSONDecodeError) -> "TemplateError":
        near = error.doc[max(0, error.pos - 40) : error.pos + 20]
        return cls(name, f"its output is not JSON: {error.msg} near `{near}`")

    def __str__(self) -> str:
        name, cause, line = self.args
        return f"template {name}{f', line {line}' if line else ''}: {' '.join(cause.split())[:300]}"


def overridable_names() -> list[str]:
    return sorted(
        f"{folder}/{path.name}"
        for folder in ("text", "slack", "email", "webhook")
        for path in (TEMPLATES / folder).glob("*.j2")
    )


class _Sandbox(SandboxedEnvironment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        """The same result, sooner: Jinja reaches a dict's key only after an AttributeError."""
        if type(obj) is dict and attribute in obj and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute]
        return super().getattr(obj, attribute)

    def make_globals(self, d: MutableMapping[str, Any] | None) -> dict[str, Any]:
        """Each render copies these, which is slow for Jinja's own ChainMap."""
        return {**self.globals, **(d or {})}


class Templates:
    def __init__(self, overrides: Mapping[str, str]) -> None:
        self._overrides = dict(overrides)
        self._built_in = Templates({}) if overrides else self
        self.names = {*overrides, *overridable_names()}
        self._environment = _Sandbox(
            loader=jinja2.FunctionLoader(self._source),
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            autoescape=jinja2.select_autoescape(("html.j2", "json.j2"), default_for_string=False),
            finalize=_escape_in_json,
        )

    def render(self, name: str, /, **variables: object) -> str:
        try:
            return self._environment.get_template(name).render(variables)
        except jinja2.TemplateSyntaxError as error:
            raise TemplateError(error.name or name, str(error.message), error.lineno) from error
        except Exception as error:  # a template can raise whatever Python can
            raise self._fault(name, error) from error

    def with_fallback(self, compose: Callable[["Templates"], T]) -> T:
        """`compose(self)`, or the same from the built-in templates, so a broken override loses no alert."""
        try:
            return compose(self)
        except TemplateError as fault:
            if not self._overrides:
                raise
            log.warning("%s; using the built-in template", fault)
            return compose(self._built_in)

    def _source(self, name: str) -> tuple[str, str, None] | None:
        """The name stands in as the file name, which is how a traceback shows the template's own lines."""
        if name in self._overrides:
            return self._overrides[name].removeprefix("\ufeff"), name, None
        if name in self.names:
            return (TEMPLATES / name).read_text(encoding="utf-8"), name, None
        return None

    def _fault(self, name: str, error: Exception) -> TemplateError:
        cause = f"no template {error}" if isinstance(error, jinja2.TemplateNotFound) else str(error)
        for frame in reversed(traceback.extract_tb(error.__traceback__)):
            if frame.filename in self.names:
                return TemplateError(frame.filename, cause, frame.lineno)
        return TemplateError(name, cause)


def templates_with(overrides: Mapping[str, str]) -> Templates:
    """The same object for the same overrides, so that a template is compiled once."""
    return _cached(tuple(overrides.items()))


@functools.lru_cache(maxsize=4)
def _cached(overrides: tuple[tuple[str, str], ...]) -> Templates:
    return Templates(dict(overrides))


@jinja2.pass_context
def _escape_in_json(context: Context, value: object) -> object:
    """Does for a JSON string what autoescape does for HTML."""
    if isinstance(value, Markup) or not (context.name or "").endswith(".json.j2"):
        return value
    return Markup(htmlsafe_json_dumps(str(value))[1:-1])
