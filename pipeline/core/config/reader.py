"""Reads a config's YAML, as people type it."""

import difflib
import enum
import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any

import msgspec
import yaml
from msgspec import inspect

from pipeline.core.config.matching import Match
from pipeline.core.config.schema import Config
from pipeline.core.errors import InputError
from pipeline.core.text import first_few
from pipeline.core.times import parse_duration, parse_time, time_zone

MAX_CONFIG_BYTES = 1 << 20
_MAX_VALUES = 200_000  # aliases can blow a small file up
_LONGEST_DURATION = timedelta(days=366)
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_NULL, _MERGE = "tag:yaml.org,2002:null", "tag:yaml.org,2002:merge"
_REFERENCES = "env:NAME, file:PATH or secret:projects/P/secrets/S"
# What a value that fails its pattern should have been. It may be a secret, so it is never shown.
_EXPECTED = (
    (r"(webhook_)?url|token|password|routing_key", f"a reference: {_REFERENCES}"),
    (r"urls\[\d+\]", f"an http or https URL with no password or query, or a reference: {_REFERENCES}"),
    (r"body", "a template's name, such as webhook/teams.json.j2"),
    (r"mention", "@here, @channel, or a Slack user or group id such as U024BE7LH"),
    (r"topic", "projects/PROJECT/topics/TOPIC"),
    (r"runbook|api_url", "an http or https URL"),
    (r"from|to(\[\d+\])?", "one email address"),
)


def parse_config(text: str, source: str) -> Config:
    reader = _Reader()
    try:
        # Nodes keep each scalar as it was typed, so the label `no` or the name `0123` stays text.
        root = yaml.compose(text, Loader=yaml.SafeLoader)
        reader.zone = _zone_of(root)
        plain = reader.read(root, inspect.type_info(Config)) if root else None
        return msgspec.convert(plain or {}, Config, strict=False)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise InputError(f"{source}: {line}{error.problem}") from None
    except yaml.YAMLError:
        raise InputError(f"{source}: not a YAML text file") from None
    except RecursionError:
        raise InputError(f"{source}: nested too deeply") from None
    except msgspec.ValidationError as error:
        raise InputError(f"{source}: {reader.first_invalid_section() or _explained(error)}") from None


class _Reader:
    """Walks the YAML beside the type that it should have."""

    def __init__(self) -> None:
        self.values = 0
        self.zone: tzinfo = UTC
        self._sections: list[tuple[yaml.Node, type, dict[str, Any]]] = []  # each after those inside it

    def first_invalid_section(self) -> str | None:
        """The line and fault of the innermost invalid section. msgspec's own error gives no line."""
        for node, kind, keys in self._sections:
            try:
                msgspec.convert(keys, kind, strict=False)
            except msgspec.ValidationError as error:
                return f"line {_line_of(node, error)}: {_explained(error)}"
        return None

    def read(self, node: yaml.Node, wanted: inspect.Type) -> Any:
        self._count(node)
        options = wanted.types if isinstance(wanted, inspect.UnionType) else (wanted,)
        if node.tag == _NULL:
            return None
        if isinstance(node, yaml.MappingNode):
            if shape := _pick(options, inspect.StructType, inspect.DictType):
                keys = self._mapping(node, shape)
                if isinstance(shape, inspect.StructType) and shape.cls is not Config:
                    self._sections.append((node, shape.cls, keys))
                return keys
            raise _fault(
                node, "expected a list" if _pick(options, inspect.VarTupleType) else "expected one value"
            )
        many = _pick(options, inspect.VarTupleType)
        if isinstance(node, yaml.SequenceNode):
            if not many:
                raise _fault(node, "a list does not belong here")
            return [self.read(item, many.item_type) for item in node.value if item.tag != _NULL]
        if many and not _pick(options, inspect.StrType):
            return [self.read(node, many.item_type)]
        if section := _pick(options, inspect.StructType):
            raise _fault(
                node, f"expected keys, such as {first_few([each.encode_name for each in section.fields], 5)}"
            )
        if _pick(options, inspect.DictType):
            raise _fault(node, "expected pairs such as `name: value`")
        try:
            return _scalar(node.value, options, self.zone)
        except InputError as error:
            raise _fault(node, str(error)) from None

    def _count(self, node: yaml.Node) -> None:
        self.values += 1
        if self.values > _MAX_VALUES:
            raise _fault(node, f"more than {_MAX_VALUES:,} values")

    def _mapping(self, node: yaml.MappingNode, shape: Any) -> dict[str, Any]:
        fields = (
            {each.encode_name: each.type for each in shape.fields}
            if isinstance(shape, inspect.StructType)
            else None
        )
        inherited: dict[str, Any] = {}
        found: dict[str, Any] = {}
        for key_node, value in node.value:
            if key_node.tag == _MERGE:
                for parent in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    self._count(parent)
                    if not isinstance(parent, yaml.MappingNode):
                        raise _fault(parent, "only a mapping can be merged")
                    inherited = self._mapping(parent, shape) | inherited
                continue
            if not isinstance(key_node, yaml.ScalarNode):
                raise _fault(key_node, "a key must be one word")
            key = key_node.value.lower() if fields is not None else key_node.value
            if key in found:
                raise _fault(key_node, f"{key!r} is given twice")
            if fields is not None and key not in fields:
                close = difflib.get_close_matches(key, fields, n=1)
                hint = f"did you mean {close[0]!r}?" if close else f"the keys here are {', '.join(fields)}"
                raise _fault(key_node, f"unknown key {key[:40]!r}; {hint}")
            found[key] = self.read(value, shape.value_type if fields is None else fields[key])
            if found[key] is None and fields and shape.cls is Match:
                raise _fault(key_node, f"{key!r} has no value, and would match everything")
            if found[key] is None and fields is None:
                raise _fault(key_node, f"{key[:40]!r} has no value")
        # A section with all its lines commented out is no error.
        return inherited | {key: value for key, value in found.items() if value is not None}


def _zone_of(root: yaml.Node | None) -> tzinfo:
    """Found first, since times that depend on it may come before it in the file."""
    for key, value in root.value if isinstance(root, yaml.MappingNode) else ():
        if str(key.value).lower() == "timezone" and isinstance(value, yaml.ScalarNode) and value.tag != _NULL:
            try:
                return time_zone(value.value)
            except InputError as error:
                raise yaml.MarkedYAMLError(
                    problem=f"timezone: {error}", problem_mark=value.start_mark
                ) from None
    return UTC


def _scalar(text: str, options: Iterable[inspect.Type], zone: tzinfo) -> Any:
    for option in options:
        if isinstance(option, inspect.BoolType):
            if text.lower() not in _BOOLEANS and text not in ("0", "1"):
                raise InputError(f"{text[:40]!r} is neither true nor false")
            return _BOOLEANS.get(text.lower(), text == "1")
        if isinstance(option, inspect.EnumType | inspect.LiteralType):
            known = option.values if isinstance(option, inspect.LiteralType) else _values(option.cls)
            if text.lower() not in known:
                raise InputError(f"{text[:40]!r} is none of {', '.join(map(str, known))}")
            return text.lower()
        if isinstance(option, inspect.TimeDeltaType):
            if (duration := parse_duration(text)) > _LONGEST_DURATION:
                raise InputError(f"{text!r} is more than a year")
            return duration
        if isinstance(option, inspect.DateTimeType):
            return _fixed_time(text, zone)
    return text


def _fixed_time(text: str, zone: tzinfo) -> datetime:
    """Refuses a time that depends on the present, such as `2h`: it would move with every reload."""
    one, other = (parse_time(text, datetime(year, 6, 15, tzinfo=UTC), zone) for year in (2030, 2031))
    if one != other:
        raise InputError(f"{text!r} needs a full date, such as 2027-01-05T00:00:00Z")
    return one


def _values(choices: type[enum.Enum]) -> tuple[Any, ...]:
    return tuple(choice.value for choice in choices)


def _pick(options: Iterable[inspect.Type], *kinds: type) -> Any:
    return next((option for option in options if isinstance(option, kinds)), None)


def _fault(node: yaml.Node, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)


def _problem_and_path(error: msgspec.ValidationError) -> tuple[str, str]:
    problem, _, path = str(error).partition(" - at `$.")
    return problem, path.removesuffix("`")


def _line_of(section: yaml.Node, error: msgspec.ValidationError) -> int:
    """The line of the key at fault, or of the section if the fault is in no one key."""
    name = re.split(r"[.\[]", _problem_and_path(error)[1])[0]
    culprit: yaml.Node = next((key for key, _ in section.value if key.value.lower() == name), section)
    return culprit.start_mark.line + 1


def _explained(error: msgspec.ValidationError) -> str:
    problem, path = _problem_and_path(error)
    if "matching regex" in problem:
        key = path.rpartition(".")[2]
        problem = next((f"must be {what}" for keys, what in _EXPECTED if re.fullmatch(keys, key)), problem)
    return f"{path}: {problem}" if path else problem
