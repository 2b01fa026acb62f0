"""A saved report of `check`, as the digests that another machine or a later day must give again."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from conformance.commands.check.outputs import difference, output_in
from conformance.commands.check.seen import Output
from conformance.ops.digest import digest_of
from conformance.report.outcomes import Failed, Passed
from conformance.report.results import is_finding, load_report
from conformance.support.errors import UsageError

_SAME_LAUNCH = {"inputs": "other arguments or another --seed", "global": "another --global"}
_SAME_LAUNCH |= {"groups": "other --groups"}
_MAY_DIFFER = ("defines", "local", "loosen", "pre_includes", "std")


def check_replaceable(path: Path) -> None:
    """Refuses to replace what is no baseline. A slip must not cost a key or a certificate."""
    if path.is_file() and path.stat().st_size:
        with suppress(UsageError):
            if load_report(path).command == "check":
                return
        raise UsageError(f"{path}: is not a baseline, so it is not replaced; delete it, or name another file")


class Baseline:
    """Outputs go by their order, so a kernel may be renamed, or ported to the other language."""

    def __init__(self, path: Path, settings: dict[str, Any]) -> None:
        if not os.path.lexists(path):
            raise UsageError(f"{path}: there is no such baseline; --update-baseline saves one")
        report = load_report(path)
        if report.command != "check":
            raise UsageError(f"{path}: is a report of `{report.command}`, and a baseline is one of `check`")
        runs = [result for result in report.results if result.check == "determinism" and result.digest]
        if report.verdict == "fail" or any(map(is_finding, report.results)) or not runs:
            cause = f"its verdict is {report.verdict}, so it has no bytes to hold others to"
            raise UsageError(f"{path}: {cause}; `conformance compare` takes any two reports")
        if {"checks", "exclude"} & report.settings.keys():
            raise UsageError(f"{path}: was saved with --check or --exclude, so it may lack some outputs")
        for key, words in _SAME_LAUNCH.items():
            if report.settings.get(key) != settings.get(key):
                raise UsageError(f"{path}: was saved with {words}; --update-baseline replaces it")
        backend = runs[0].backend
        self.digests = [result.digest for result in runs if result.backend == backend]
        self._outputs = [output_in(result, path) for result in runs if result.backend == backend]
        self.device = device = report.backends.get(backend)
        self._origin = f"{path}, from {f'{device.name} ({device.driver})' if device else backend}"
        self._changes = [key for key in _MAY_DIFFER if report.settings.get(key) != settings.get(key)]

    def compared(self, position: int, output: Output) -> Passed | Failed:
        """Holds an output to the baseline. A digest cannot say which elements differ, so it is one case."""
        digest = digest_of(output.values)
        expected = self.digests[position] if position < len(self.digests) else None
        if expected and expected in (digest, output.digest_with_padding):
            return Passed(cases=1, digest=digest)
        message = f"the bytes are not those of the baseline {self._origin}"
        message += "".join(f"; it was saved with other {key!r} settings" for key in self._changes)
        held = self._outputs[position] if expected else None
        if held and isinstance(found := difference(held, output.typed, **output.known), Failed):
            named = "baseline" if found.diagnosis == "unknown" else found.diagnosis
            step = (
                None if named == "precision" else found.next_step
            )  # it speaks of a sum, which there may not be
            return replace(found, diagnosis=named, message=f"{found.message}; {message}", next_step=step)
        return Failed(
            cases=1,
            mismatches=1,
            digest=digest,
            expected_digest=expected,
            diagnosis="baseline",
            message=message,
        )
