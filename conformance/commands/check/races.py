"""OpenCL's detector: what Oclgrind's runs of a kernel come to."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple

from conformance.backends.opencl.variants import UNOPTIMISED, SubGroups
from conformance.backends.source import Extent, Source, in_three_dimensions, spell_extent
from conformance.commands.check.differences import differ
from conformance.commands.check.macros import with_macros
from conformance.commands.check.oclgrind import MISALIGNED, Complaint, Run, run_on_oclgrind
from conformance.commands.check.reading import code_of
from conformance.commands.check.request import CheckRequest
from conformance.commands.check.seen import Seen
from conformance.commands.check.sub_groups import with_sub_groups
from conformance.commands.check.subjects import SourceSubject
from conformance.ops.ir.types import Array
from conformance.report.outcomes import Failed, Passed
from conformance.report.results import Caution
from conformance.support.errors import Unsupported

MAX_THREADS_WATCHED = 1 << 16  # beyond this, a lone kernel that takes too long runs only in two groups
SUB_GROUP = "sub-group"

_COMPLAINTS_SHOWN = 4
_SECONDS_FOR_A_LARGE_LAUNCH = 20.0  # unless the detector is required
_SECONDS_IN_A_HURRY = 4.0
_USUAL_SUB_GROUP, _OTHER_SUB_GROUP = 32, 16


class Watch(NamedTuple):
    """What a driver's runs tell the detector."""

    threads: Mapping[Extent, int]  # at each group size
    sub_groups: Mapping[str, SubGroups]  # of each kernel that uses them
    macros: Mapping[str, int] = {}  # that select code, as the driver defines them


@dataclass
class Watched(Seen):
    values: Mapping[str, Array] = field(default_factory=dict)  # at its first group size, if every thread ran


def uses_collectives(source: Source) -> bool:
    code = code_of(source)
    return bool(code.lane_calls) or any(name.startswith("work_group_") for name in code.called)


def sub_group_cautions(sources: Sequence[Source], words: str) -> Iterator[Caution]:
    for code in map(code_of, sources):
        for call in code.lane_calls[:1]:
            yield Caution(SUB_GROUP, f"{call.name} {words}", place=call.at.place)


class Detector:
    def __init__(self, subject: SourceSubject, request: CheckRequest, watch: Watch) -> None:
        self._subject, self._timeout, self._watch = subject, request.options.timeout, watch
        self._codes = [code_of(source) for source in subject.sources]
        self._is_required, self._partial = bool(request.races), set[Extent]()
        self._is_hurried = request.is_hurried
        if self._is_hurried:
            self._timeout = min(self._timeout, _SECONDS_FOR_A_LARGE_LAUNCH)

    def watched(self) -> Watched:
        """Runs the kernel at each group size. A case is a thread. Raises Unsupported if it cannot tell."""
        try:
            return self._at_each_group_size()
        except Unsupported as error:
            if not self._watch.macros or error.reason == "hang":
                raise
            cause = str(error).partition("\n")[0]
        self._watch, self._partial = self._watch._replace(macros={}), set()
        seen = self._at_each_group_size()
        message = f"the branches that the driver's macros select were not watched, only Oclgrind's: {cause}"
        is_needed = self._is_required or any(code.cooperates for code in self._codes)
        if is_needed and all(isinstance(outcome, Passed) for *_, outcome in seen.outcomes):
            raise Unsupported("missing-capability", message)
        seen.cautions.append(Caution("races", message))
        return seen

    def _at_each_group_size(self) -> Watched:
        seen, cases = Watched(), 0
        for group, threads in self._watch.threads.items():
            run = self._as_much_as_can_run(group, seen)
            if run.complaints:
                return Watched(
                    [("races", "", fault) for fault in _faults(run, threads)], cautions=seen.cautions
                )
            if run.is_cut_short or not run.outputs:
                raise Unsupported("missing-capability", "Oclgrind stopped before it had seen the whole run")
            if group in self._partial:
                threads = 2 * prod(group)
            elif not seen.groups:
                seen.values = run.outputs
            cases += threads
            seen.groups.append(group)
        seen.cautions += self._at_another_sub_group_size(seen)
        passed = Passed(cases=cases, subject="the first and last group" if self._partial else None)
        if self._partial:
            remedy = "check a smaller launch, or give --races and a longer --timeout"
            message = f"only the first and last group were watched, as Oclgrind did not finish; {remedy}"
            seen.cautions.append(Caution("races", message))
        seen.outcomes.append(("races", "", passed))
        return seen

    def unoptimised(self, group: Extent) -> Watched:
        return Watched(groups=[group], values=self._run(group, loosen=(UNOPTIMISED,)).outputs)

    def _as_much_as_can_run(self, group: Extent, seen: Seen) -> Run:
        """Watches every group, or else the first and the last if a large launch does not finish."""
        is_large = (threads := self._watch.threads[group]) > MAX_THREADS_WATCHED
        if (is_large or (self._is_hurried and threads > 2 * prod(group))) and len(self._subject.sources) == 1:
            seconds = _SECONDS_IN_A_HURRY if self._is_hurried else _SECONDS_FOR_A_LARGE_LAUNCH
            hurried = self._timeout if self._is_required else min(self._timeout, seconds)
            if not (self._partial or (is_large and self._is_hurried)):
                try:
                    run = self._looked_at(group, seen, hurried)
                    if run.complaints or (run.outputs and not run.is_cut_short):
                        return run
                except Unsupported as error:
                    if not (is_large or error.reason == "hang"):
                        raise
            self._partial.add(group)
        return self._looked_at(group, seen, self._timeout)

    def _sub_groups(self, source: Source) -> SubGroups:
        told = self._watch.sub_groups.get(source.entry, SubGroups())
        return told._replace(size=told.size or code_of(source).sub_group_size or _USUAL_SUB_GROUP)

    def _run(
        self,
        group: Extent,
        *,
        loosen: tuple[str, ...] = (),
        size: int = 0,
        fenced: bool = False,
        timeout: float = 0,
        **settings: int,
    ) -> Run:
        def vary(source: Source) -> Source:
            source = with_macros(source, self._watch.macros)
            if uses_collectives(source):
                own = self._sub_groups(source)
                source = with_sub_groups(source, own._replace(size=size or own.size), fenced=fenced)
            # Oclgrind cannot build OpenCL C 3.0, whose optional parts are those of 2.0.
            return source._replace(loosen=loosen, standard=source.standard.replace("3.0", "2.0"))

        if any(map(uses_collectives, self._subject.sources)):
            settings["NUM_THREADS"] = 1  # the groups take turns at the memory by which lanes trade values
        settings["QUICK"] = int(group in self._partial)
        return run_on_oclgrind(self._subject, group, vary, timeout or self._timeout, **settings)

    def _looked_at(self, group: Extent, seen: Seen, timeout: float) -> Run:
        """Gives a run whose complaints are all faults. Races that store one value become warnings."""
        run = self._run(group, timeout=timeout, DATA_RACES=1, UNIFORM_WRITES=1)
        message = "the address is not aligned for its type, which is undefined; use vload or vstore"
        seen.cautions += [Caution(MISALIGNED, message, place=place) for place in run.misaligned]
        if stores := [c for c in run.complaints if c.title.startswith("Write-write")]:
            run = self._run(group, timeout=timeout, DATA_RACES=1)
            harmful = {complaint.places for complaint in run.complaints}
            for places in dict.fromkeys(c.places for c in stores if c.places not in harmful):
                others = "".join(f" and at {place}" for place in places[1:])
                message = f"threads race to store the same value here{others}, which is usually harmless"
                seen.cautions.append(Caution("same-value", message, place=next(iter(places), None)))
        if any("sub_group_barrier" in code.called for code in self._codes):
            # That barrier orders its own lanes alone, so races within a sub-group take a run with fences.
            between = [c for c in run.complaints if not self._is_within_a_sub_group(c, group)]
            if run.complaints and not between:
                fenced = self._run(group, fenced=True, timeout=timeout, DATA_RACES=1)
                return fenced._replace(is_cut_short=run.is_cut_short or fenced.is_cut_short)
            return run._replace(complaints=between)
        return run

    def _is_within_a_sub_group(self, complaint: Complaint, group: Extent) -> bool:
        (width, height, _), sources = in_three_dimensions(group), self._subject.sources
        size = max(self._sub_groups(source).size for source in sources if uses_collectives(source))
        owners = {(own, ((z * height + y) * width + x) // size) for (x, y, z), own in complaint.threads}
        return len(owners) == 1

    def _at_another_sub_group_size(self, seen: Watched) -> Iterator[Caution]:
        """Warns if the bytes follow a size that the kernel leaves to the driver."""
        sources = [source for source in self._subject.sources if code_of(source).lane_calls]
        free = [
            source for source in sources if code_of(source).sub_group_size != self._sub_groups(source).size
        ]
        if not free:
            return
        group, own = seen.groups[0], self._sub_groups(free[0]).size
        size = _USUAL_SUB_GROUP if min(own, prod(group)) < _USUAL_SUB_GROUP <= prod(group) else 0
        size = size or max(min(own // 2, prod(group) // 2, _OTHER_SUB_GROUP), 1)
        remedy = "require a size with intel_reqd_sub_group_size, or work through local memory"
        try:
            other = self._run(group, size=size).outputs if seen.values else {}
        except Unsupported:
            other = {}
        if not other:
            yield from sub_group_cautions(
                free, f"may depend on the sub-group size, which the driver picks; {remedy}"
            )
        elif any(differ(values, other[name]).any() for name, values in seen.values.items()):
            sizes = f"on Oclgrind, sub-groups of {min(own, prod(group))} and {size} give other bytes"
            yield from sub_group_cautions(
                free, f"depends on the sub-group size, which the driver picks: {sizes}; {remedy}"
            )


def _faults(run: Run, threads: int) -> Iterator[Failed]:
    """Gives a failure for each kind of complaint, with each of its places at the start of a line."""
    for kind in dict.fromkeys(complaint.kind for complaint in run.complaints):
        found = dict.fromkeys((c.title, c.places) for c in run.complaints if c.kind == kind)
        lines = [f"in groups of {spell_extent(run.group)}, Oclgrind found"]
        for title, places in list(found)[:_COMPLAINTS_SHOWN]:
            for place in places:
                others = [other for other in places if other != place] or ["this line in another thread"]
                lines.append(
                    f"{place}: {title}" + f", with {others[0]}" * ("race" in title or len(places) > 1)
                )
            lines += [title] * (not places)
        yield Failed(cases=threads, mismatches=len(found), diagnosis=kind, message="\n".join(lines))
