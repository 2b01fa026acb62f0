"""Which of a command's tasks run: `--check`, `--exclude`, `--shard` and `--rerun`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from conformance.engine.task import Bundle
from conformance.report.results import Report, Result, report_from
from conformance.support.errors import UsageError, quoted
from conformance.support.files import parse_json, read_text


@dataclass(frozen=True)
class Narrowing:
    checks: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    shard: tuple[int, int] | None = None  # the Kth, from 1, of N
    rerun: Path | None = None
    earlier: Report | None = field(default=None, compare=False)  # what `rerun` holds

    def settings(self) -> dict[str, Any]:
        """Gives the settings as a report records them: only those that were asked for."""
        named = {"checks": list(self.checks), "exclude": list(self.exclude)}
        texts = {"shard": self.shard and "{}/{}".format(*self.shard), "rerun": self.rerun and str(self.rerun)}
        return {name: value for name, value in (named | texts).items() if value}

    def takes(self, check: str) -> bool:
        return not self.checks or check in self.checks

    def left_out(self, result: Result) -> str:
        """Says that a result of the earlier report did not pass, and was not tried again."""
        title = f"{result.check} {result.op or result.subject or ''}".strip()
        return f"{title} on {result.backend} did not pass in {self.rerun}, and is left out"

    def shard_of(self, bundles: Sequence[Bundle]) -> list[Bundle]:
        """Deals out the bundles in turn. Those that begin with one check of one target stay together."""
        number, count = self.shard or (1, 1)
        turns: dict[tuple[str, str], int] = {}
        return [
            bundle
            for bundle in bundles
            if turns.setdefault((bundle.tasks[0].check, bundle.tasks[0].target), len(turns)) % count
            == number - 1
        ]


def parse_shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise UsageError(f"--shard takes K/N with K from 1 to N, as in 2/4, not {quoted(text)}")
    return int(found[1]), int(found[2])


def load_earlier(path: Path, command: str) -> Report:
    """Reads the report that `--rerun` names, or a certificate's, with the results of all its tracks."""
    document = parse_json(read_text(path), str(path))
    further = []
    if isinstance(document, dict) and "kind" in document:
        if isinstance(records := document.get("driver"), dict):
            further = [
                report_from(x.get("report"), str(path)) for x in records.values() if isinstance(x, dict)
            ]
        document = document.get("report")
    if (report := report_from(document, str(path))).command != command:
        raise UsageError(f"--rerun {path}: is a report of {quoted(report.command)}, not of `{command}`")
    return replace(report, results=(*report.results, *(r for other in further for r in other.results)))
