"""What every command does besides its job."""

from copy import copy
from pathlib import Path
from typing import Any

from typer.core import TyperCommand

from conformance.engine.narrowing import load_earlier
from conformance.support.errors import UsageError, quoted
from conformance.support.interruption import interruptible

# These only say how long or how hard to work, so a later one may replace an earlier one.
_REPLACEABLE = {"--timeout", "--jobs", "--batch", "--cases"}

# The settings that say what a report's work was, each with its option. None of them loads code.
_INHERITED = {"backends": "--backend", "ops": "--op", "checks": "--check", "only_laws": "--only-law"}
_INHERITED |= {"widths": "--width", "group_sizes": "--group-size", "nan": "--nan", "functions": "--function"}
_NAMED_ALIKE = """exclude shard seed cases require no_optimise without_f64 level range prove search
synthesize redundant sweep programs first optimiser batch cycle cycles duration interval max_failures
max_cycle_time max_memory_growth no_detours"""
_INHERITED |= {key: "--" + key.replace("_", "-") for key in _NAMED_ALIKE.split()}


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Refuses two values for an option that takes one, where the parser would drop the first."""
        singles = [
            option
            for option in self.params
            if option.param_type_name == "option"
            and not option.multiple
            and not _REPLACEABLE & {*option.opts}
        ]
        parser = self.make_parser(ctx)
        for option in map(copy, singles):
            if not getattr(option, "is_flag", False):
                option.multiple = True
                option.add_to_parser(parser, ctx)
        given = parser.parse_args(list(args))[0]
        for option in singles:
            if isinstance(values := given.get(option.name or ""), list) and len(set(values)) > 1:
                both = " and ".join(map(quoted, dict.fromkeys(values)))
                raise UsageError(f"{option.opts[0]} takes one value, and was given {both}; run once for each")
        return super().parse_args(ctx, self._inherited(given, args) if given.get("rerun") else args)

    def _inherited(self, given: dict[str, Any], args: list[str]) -> list[str]:
        """Adds what the report of `--rerun` says of its work, wherever the command line says nothing."""
        with interruptible():
            settings = load_earlier(Path(given["rerun"][-1]), str(self.name)).settings
        settings = settings | {"no_optimise": settings.get("optimise") is False}
        options, words = {flag: option for option in self.params for flag in option.opts}, []
        for key, flag in _INHERITED.items():
            if flag in options and not given.get(options[flag].name or ""):
                values = value if isinstance(value := settings.get(key), list) else [value]
                words += [
                    flag if x is True else f"{flag}={x}" for x in values if x is not None and x is not False
                ]
        paths = settings.get("paths") if "paths" in options and not given.get("paths") else None
        if "\0" in f"{''.join(words)}{''.join(map(str, paths)) if isinstance(paths, list) else ''}":
            raise UsageError(f"--rerun {given['rerun'][-1]}: its settings hold a NUL character")
        return [
            *words,
            *args,
            *(["--"] * ("--" not in args) + list(map(str, paths)) if isinstance(paths, list) else []),
        ]

    def invoke(self, ctx: Any) -> Any:
        """A command with a report or a record chooses where a signal may stop it. Any other stops at once."""
        if "junit" in ctx.params or self.name == "record":
            return super().invoke(ctx)
        with interruptible():
            return super().invoke(ctx)
