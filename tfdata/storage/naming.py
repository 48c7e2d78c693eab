"""Shard names and sizes, as users write them."""

import re
from string import Formatter

from tfdata.core.errors import UsageError, check_count

DEFAULT_TEMPLATE = "{name}-{index:05d}-of-{count:05d}"
MAX_SHARDS = 1_000_000

_SIZE = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?\s*", re.I)


def parse_size(size: int | str) -> int:
    """Bytes, from a number or from text such as "200MB" (decimal) or "1.5GiB" (binary)."""
    if not isinstance(size, str):
        return check_count("shard_size", size)
    match = _SIZE.fullmatch(size)
    if match is None:
        raise UsageError(f"{size!r} is no size; write it like 200MB or 1.5GiB")
    power = "kmgt".index(match[2].lower()) + 1 if match[2] else 0
    return check_count("shard_size", round(float(match[1]) * (1024 if match[3] else 1000) ** power))


def check_shard_count(count: int) -> int:
    if check_count("shards", count) > MAX_SHARDS:
        raise UsageError(f"that makes {count:,} shards; the limit is {MAX_SHARDS:,}")
    return count


class ShardNames:
    """The names of an output's shards. Without a template, the output is one file."""

    def __init__(self, name: str, template: str | None) -> None:
        self._name = name
        self._template = template
        templates = [DEFAULT_TEMPLATE] if template is None else [DEFAULT_TEMPLATE, template]
        self._pattern = re.compile("|".join([re.escape(name), *map(self._as_pattern, templates)]))
        if template is not None and (self.shard(0, 2) == self.shard(1, 2) or "/" in self.shard(0, 2)):
            raise UsageError(f"the name template {template!r} needs {{index}}, and cannot name a folder")

    def _as_pattern(self, template: str) -> str:
        fields = {"name": re.escape(self._name), "index": r"\d+", "count": r"\d+", None: ""}
        try:
            pattern = "".join(
                re.escape(text) + fields[field] for text, field, _, _ in Formatter().parse(template)
            )
            template.format(name=self._name, index=0, count=1)
        except (KeyError, ValueError) as error:
            reason = f"the name template {template!r} may use only {{name}}, {{index}} and {{count}}"
            raise UsageError(reason) from error
        return pattern

    def shard(self, index: int, count: int) -> str:
        if self._template is None:
            return self._name
        return self._template.format(name=self._name, index=index, count=count)

    def belongs(self, file_name: str) -> bool:
        """Whether a file is part of some output of this name."""
        return self._pattern.fullmatch(file_name) is not None
