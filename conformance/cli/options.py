"""Options, declared once so that each is the same wherever it applies."""

from collections.abc import Callable
from dataclasses import dataclass
from inspect import Signature, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from conformance.backends.interface import DEFAULT_TIMEOUT, Options
from conformance.backends.option_table import OPTIONS
from conformance.engine.libraries import library_with
from conformance.engine.library import Library
from conformance.engine.narrowing import Narrowing, load_earlier, parse_shard
from conformance.engine.request import DEFAULT_SEED
from conformance.ops.library.protocol import DEFAULT_CASES
from conformance.support.interruption import interruptible


def _from_table(name: str) -> Any:
    row = OPTIONS[name]
    return Option(row.flag, *row.aliases, metavar=row.metavar or None, help=row.help)


def _many(flag: str, metavar: str, text: str) -> Any:
    return Option(flag, metavar=metavar, help=f"{text} Repeatable.")


_SELECTORS = (
    "reference, opencl[:N], cuda[:N], pycuda[:N], ptx[:sm_NN], webgpu[:N] or a plug-in. Default: those found."
)

BACKEND_OPTIONS = "backends icds loosen require timeout"
TASK_OPTIONS = "libraries checks exclude shard rerun jobs scheduler"
REPORT_OPTIONS = "as_json report junit verbose"
KNOWN_OPTIONS = "known update_known"


@dataclass(frozen=True)
class Shared:
    """The values of the options that commands share. One that a command lacks keeps its default."""

    backends: Annotated[list[str] | None, _many("--backend", "SEL", _SELECTORS)] = None
    icds: Annotated[list[str] | None, _from_table("icds")] = None
    loosen: Annotated[list[str] | None, _from_table("loosen")] = None
    require: Annotated[str | None, _from_table("require")] = None
    timeout: Annotated[float, _from_table("timeout")] = DEFAULT_TIMEOUT
    no_optimise: Annotated[bool, _from_table("optimise")] = False
    no_cache: Annotated[bool, _from_table("cache")] = False
    without_f64: Annotated[bool, _from_table("f64")] = False
    no_detours: Annotated[bool, _from_table("detours")] = False
    ops: Annotated[list[str] | None, _many("--op", "GLOB", "Only these ops, as 'add.*'.")] = None
    libraries: Annotated[
        list[str] | None,
        _many("--library", "LIB", "Your own ops: a .py file, module or name. Default: those installed."),
    ] = None
    seed: Annotated[int, Option("--seed", metavar="N", help="Picks the inputs.")] = DEFAULT_SEED
    cases: Annotated[int, Option("--cases", metavar="N", help="Parity inputs for each op.")] = DEFAULT_CASES
    nan: Annotated[
        str,
        Option("--nan", metavar="canonical|any", help="any: a function may give any NaN where one is right."),
    ] = "canonical"
    checks: Annotated[
        list[str] | None, _many("--check", "NAME", "Only this check, as a report names it.")
    ] = None
    exclude: Annotated[list[str] | None, _many("--exclude", "GLOB", "Leave out these ops.")] = None
    shard: Annotated[
        str | None, Option("--shard", metavar="K/N", help="Only the Kth of N disjoint parts.")
    ] = None
    rerun: Annotated[
        Path | None, Option("--rerun", metavar="REPORT", help="Only what did not pass in that report.")
    ] = None
    jobs: Annotated[
        int | None, Option("--jobs", metavar="N", help="Processes to work in. Default: as many as help.")
    ] = None
    scheduler: Annotated[
        str | None, Option("--scheduler", metavar="ADDRESS", help="Work on a Dask cluster's workers.")
    ] = None
    as_json: Annotated[bool, Option("--json", help="Print JSON alone on standard output.")] = False
    report: Annotated[Path | None, Option("--report", metavar="FILE", help="Save the report as JSON.")] = None
    junit: Annotated[Path | None, Option("--junit", metavar="FILE", help="Save the report as JUnit XML.")] = (
        None
    )
    reproducers: Annotated[
        Path | None,
        Option("--reproducers", metavar="DIR", help="Save each failure as a stand-alone program."),
    ] = None
    known: Annotated[
        Path | None,
        Option("--known", metavar="FILE", help="Exit 0 if the findings are exactly those in this file."),
    ] = None
    update_known: Annotated[
        bool, Option("--update-known", help="Write this run's findings to the file of --known.")
    ] = False
    verbose: Annotated[bool, Option("--verbose", "-v", help="List every op and every finding.")] = False

    @property
    def destinations(self) -> list[Path]:
        return [path for path in (self.report, self.junit) if path]

    @property
    def options(self) -> Options:
        icds, loosen = tuple(self.icds or ()), tuple(dict.fromkeys(self.loosen or ()))
        switches = (not self.no_optimise, not self.no_cache, not self.without_f64, not self.no_detours)
        return Options(icds, loosen, self.timeout, self.require, *switches)

    @property
    def library(self) -> Library:
        with interruptible():
            return library_with(self.libraries)

    def for_request(self, command: str) -> dict[str, Any]:
        """Gives the fields of a Request that these options set."""
        narrowing = Narrowing(
            tuple(dict.fromkeys("law" if name == "laws" else name for name in self.checks or ())),
            tuple(self.exclude or ()),
            None if self.shard is None else parse_shard(self.shard),
            self.rerun,
            load_earlier(self.rerun, command) if self.rerun else None,
        )
        chosen = {"command": command, "backends": tuple(self.backends or ()), "ops": tuple(self.ops or ())}
        places = {
            "options": self.options,
            "library": self.library,
            "narrowing": narrowing,
            "jobs": self.jobs,
            "scheduler": self.scheduler,
        }
        return chosen | {"seed": self.seed, "cases": self.cases} | places


def with_options(*groups: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Adds these fields of Shared to a command's own options. It gets them as its first argument."""
    names, every = " ".join(groups).split(), signature(Shared).parameters

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        def invoke(**given: Any) -> None:
            command(Shared(**{name: given.pop(name) for name in names}), **given)

        _, *own = signature(command).parameters.values()
        parameters = [*own, *(every[name] for name in names)]
        vars(invoke)["__signature__"] = Signature(parameters)
        invoke.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        invoke.__name__, invoke.__doc__ = command.__name__, command.__doc__
        return invoke

    return decorate
