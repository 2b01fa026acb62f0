"""The commands about certificates. Their modules are imported as they run, to keep other commands quick."""

import json
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast, get_args

import msgspec
import typer
from rich.console import Console

from conformance.backends.interface import check_choice
from conformance.cli.delivery import check_destinations, deliver, reporting_interruption
from conformance.cli.options import BACKEND_OPTIONS, REPORT_OPTIONS, TASK_OPTIONS, Shared, with_options
from conformance.commands.certify.document import LevelName
from conformance.engine.request import Request, paths_of
from conformance.report.views.printing import say
from conformance.report.views.progress import progress_bars
from conformance.support.errors import UsageError
from conformance.support.files import write_atomically
from conformance.support.interruption import Interrupted, interruptible, interruption

if TYPE_CHECKING:
    from conformance.commands.certify.issuing import Part

_LEVELS = "|".join(get_args(LevelName))

Tracks = Annotated[
    list[str] | None,
    typer.Option(
        "--track",
        metavar="NAME",
        help="A track that decides the exit status, or 'all'. Default: the library's. Repeatable.",
    ),
]


def _level(word: str) -> LevelName:
    check_choice("--level", word, get_args(LevelName))
    return cast(LevelName, word)


@with_options(BACKEND_OPTIONS, "ops seed", TASK_OPTIONS, REPORT_OPTIONS)
def certify(
    shared: Shared,
    out: Annotated[Path, typer.Option("--out", metavar="FILE", help="Where to save the certificate.")],
    level: Annotated[
        str, typer.Option("--level", metavar=_LEVELS, help="quick is a smoke test, and no certification.")
    ] = "standard",
    key: Annotated[
        Path | None, typer.Option("--key", metavar="FILE", help="Sign with this private key, from keygen.")
    ] = None,
    reproducers: Annotated[
        Path | None,
        typer.Option("--reproducers", metavar="DIR", help="For failures. Default: FILE.reproducers."),
    ] = None,
    tracks: Tracks = None,
) -> None:
    """Try each real device, and write a certificate."""
    from conformance.commands.certify.issuing import Examination
    from conformance.commands.certify.printing import print_issued
    from conformance.commands.certify.seal import sealed
    from conformance.commands.certify.tracks import ALL, check_tracks, report_on
    from conformance.commands.reproducers import check_folder

    chosen, request = _level(level), Request(**shared.for_request("certify"))
    deciding, signing = check_tracks(tracks or ()), None
    if key:
        from conformance.commands.certify.keys import load_private_key

        signing = load_private_key(key)
    check_destinations([*map(Path, request.options.icds)], [out, *shared.destinations])
    # Nothing can be put beside a pipe or a device.
    beside = (
        Path("certificate") if (out.exists() and not out.is_file()) or out.parts[:2] == ("/", "dev") else out
    )
    check_folder(folder := reproducers or Path(f"{beside}.reproducers"), request)

    with (
        reporting_interruption(shared, request),
        progress_bars(Console(stderr=True)) as progress,
    ):
        examination = Examination(request, chosen, progress)
        certificate = sealed(examination.issue(), signing)
    console = Console(stderr=shared.as_json)
    # A run with nothing to tell, or one that was cut short, must not replace an earlier certificate.
    outcome = report_on(certificate, deciding)
    told = [outcome] if request.narrowing.rerun else [record.report for record in certificate.driver.values()]
    has_run = any(report.results for report in (certificate.report, *told))
    unsaved = interruption() or (None if has_run else "nothing ran")
    try:
        if not unsaved:
            write_atomically(out, json.dumps(msgspec.to_builtins(certificate), indent=1).encode() + b"\n")
    finally:
        deliver(shared, outcome)
    say(console)
    if not unsaved:
        seal = (
            f"signed with the key {certificate.signer}" if signing else "UNSIGNED, since no --key was given"
        )
        say(console, f"saved {out}, {seal}")
        # Nearly every driver fails its own tracks, so those get reproducers only on request.
        asked: dict[str, Part] = {t: x for t, x in examination.driver_parts.items() if {t, ALL} & {*deciding}}
        with suppress(Interrupted), interruptible():
            _export(console, examination.parts | asked, folder)
    else:
        say(console, f"{unsaved}, so {out} was not written")
    print_issued(console, certificate, outcome.verdict, deciding)
    raise typer.Exit(outcome.exit_status)


def _export(console: Console, parts: dict[str, "Part"], folder: Path) -> None:
    """Saves reproducers, in a folder for each stage. Trouble here must not hide the verdict."""
    from conformance.commands.reproducers import INDEX, export_reproducers

    for name, part in parts.items():
        failed = part.report.verdict == "fail"
        try:
            if failed:
                folder.mkdir(exist_ok=True)
            written = export_reproducers(part.report, part.request, folder / name)
        except (UsageError, OSError) as error:
            say(console, f"reproducers could not be saved: {error}", "yellow")
            return
        if failed:
            say(
                console,
                f"saved {len(written):,} reproducer(s) in {folder / name}; its {INDEX} lists each finding",
            )


def keygen(
    file: Annotated[str, typer.Argument(help="For the private key. The public one goes to FILE.pub.")],
) -> None:
    """Make an Ed25519 key pair for signing certificates."""
    from conformance.commands.certify.keys import generate_keys, public_path

    (path,) = paths_of([file])
    signer = generate_keys(path)
    say(Console(), f"saved {path} (keep it private) and {public_path(path)} (publish it): {signer}")


@with_options("libraries as_json report junit")
def verify(
    shared: Shared,
    file: Annotated[Path, typer.Argument(help="A certificate.")],
    public_key: Annotated[
        Path | None, typer.Option("--public-key", metavar="FILE", help="The key that must have signed it.")
    ] = None,
    recompute: Annotated[
        bool, typer.Option("--recompute", help="Compute its digests again from the reference.")
    ] = False,
    level: Annotated[
        str, typer.Option("--level", metavar=_LEVELS, help="The least level that will do.")
    ] = "quick",
    tracks: Tracks = None,
) -> None:
    """Check a certificate. Needs no device."""
    from conformance.commands.certify.printing import print_verification
    from conformance.commands.certify.tracks import check_tracks
    from conformance.commands.certify.verifying import verify_file

    check_destinations([file], shared.destinations)
    deciding, signer = check_tracks(tracks or ()), None
    if public_key:
        from conformance.commands.certify.keys import load_public_key

        signer = load_public_key(public_key)
    with reporting_interruption(shared, Request("verify", paths=(file,))), interruptible():
        certificate, found = verify_file(
            file, signer, recomputing=recompute, level=_level(level), library=shared.library, tracks=deciding
        )
    deliver(shared, found, show=lambda console: print_verification(console, certificate, found))
    raise typer.Exit(found.exit_status)


@with_options(REPORT_OPTIONS)
def compare(
    shared: Shared,
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="A B [...]",
            help="Two records; two reports or certificates with the same seed and cases; "
            "or several of `builtins`.",
        ),
    ],
    html: Annotated[
        Path | None,
        typer.Option("--html", metavar="OUT", help="Save a page, with pictures of the differences."),
    ] = None,
    save: Annotated[
        Path | None,
        typer.Option(
            "--save", metavar="DIR", help="For records: save the guilty launch as a case for `check`."
        ),
    ] = None,
) -> None:
    """Find where two runs differ. Of `builtins`, list those that are safe on all the drivers."""
    from conformance.commands.certify import comparing_drivers
    from conformance.commands.certify.comparing import compare_sides
    from conformance.commands.certify.printing import print_comparison
    from conformance.commands.certify.sides import load_side
    from conformance.commands.trace.records import is_record

    if len(files) > comparing_drivers.MAX_FILES:
        raise UsageError(f"compare takes up to {comparing_drivers.MAX_FILES} files, not {len(files):,}")
    check_destinations(files, [*shared.destinations, *filter(None, [html])])
    with (
        reporting_interruption(shared, Request("compare", paths=tuple(files))),
        interruptible(),
    ):
        are_records, comparison, drivers = any(map(is_record, files)), None, None
        if save and not are_records:
            raise UsageError("--save is for two records, as `record` writes them")
        sides = [] if are_records else list(map(load_side, files))
        if are_records:
            from conformance.cli.trace import compare_records

            outcome = compare_records(files, save)
        elif any(side.report.command == "builtins" for side in sides):
            outcome, drivers = comparing_drivers.compare_builtins(sides)
        elif len(sides) == 2:
            outcome = (comparison := compare_sides(*sides)).as_report()
        else:
            raise UsageError(
                f"compare takes two files, not {len(files)}, unless one is a report of `builtins`"
            )

    def show(console: Console) -> None:
        if comparison:
            comparing_drivers.print_beside(console, comparison.drivers, shared.verbose)
            print_comparison(console, comparison)
        elif drivers:
            comparing_drivers.print_builtins(console, outcome, drivers, shared.verbose)

    deliver(shared, outcome, show=None if are_records else show)
    if html:
        from conformance.report.safety import stored_matrix
        from conformance.report.views.html import to_html

        write_atomically(html, to_html(outcome, matrix=stored_matrix(outcome, "the comparison")))
    raise typer.Exit(outcome.exit_status)
