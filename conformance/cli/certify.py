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
from conformance.report.views.progress import progress_bars
from conformance.report.views.terminal import say
from conformance.support.errors import UsageError
from conformance.support.files import write_atomically
from conformance.support.interruption import Interrupted, interruptible, interruption

if TYPE_CHECKING:
    from conformance.commands.certify.issuing import Part

_LEVELS = "|".join(get_args(LevelName))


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
) -> None:
    """Try each real device, and write a certificate."""
    from conformance.commands.certify.issuing import Examination
    from conformance.commands.certify.printing import print_issued
    from conformance.commands.certify.seal import sealed
    from conformance.commands.reproducers import check_folder

    chosen, request = _level(level), Request(**shared.for_request("certify"))
    signing = None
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
    unsaved = interruption() or (None if certificate.report.results else "nothing ran")
    try:
        if not unsaved:
            write_atomically(out, json.dumps(msgspec.to_builtins(certificate), indent=1).encode() + b"\n")
    finally:
        deliver(shared, certificate.report)
    say(console)
    if not unsaved:
        seal = (
            f"signed with the key {certificate.signer}" if signing else "UNSIGNED, since no --key was given"
        )
        say(console, f"saved {out}, {seal}")
        with suppress(Interrupted), interruptible():
            _export(console, examination.parts, folder)
    else:
        say(console, f"{unsaved}, so {out} was not written")
    print_issued(console, certificate)
    raise typer.Exit(certificate.report.exit_status)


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
) -> None:
    """Check a certificate. Needs no device."""
    from conformance.commands.certify.printing import print_verification
    from conformance.commands.certify.verifying import verify_file

    check_destinations([file], shared.destinations)
    signer = None
    if public_key:
        from conformance.commands.certify.keys import load_public_key

        signer = load_public_key(public_key)
    with reporting_interruption(shared, Request("verify", paths=(file,))), interruptible():
        certificate, found = verify_file(
            file, signer, recomputing=recompute, level=_level(level), library=shared.library
        )
    deliver(shared, found, show=lambda console: print_verification(console, certificate, found))
    raise typer.Exit(found.exit_status)


@with_options("as_json report junit")
def compare(
    shared: Shared,
    first: Annotated[Path, typer.Argument(metavar="A", help="A report or certificate.")],
    second: Annotated[Path, typer.Argument(metavar="B", help="Another, made with the same seed and cases.")],
    html: Annotated[
        Path | None,
        typer.Option("--html", metavar="OUT", help="Save a page, with pictures of the differences."),
    ] = None,
) -> None:
    """List the ops whose bytes differ between two runs."""
    from conformance.commands.certify.comparing import compare_files
    from conformance.commands.certify.printing import print_comparison

    check_destinations([first, second], [*shared.destinations, *filter(None, [html])])
    with (
        reporting_interruption(shared, Request("compare", paths=(first, second))),
        interruptible(),
    ):
        comparison = compare_files(first, second)
    outcome = comparison.as_report()
    deliver(shared, outcome, show=lambda console: print_comparison(console, comparison))
    if html:
        from conformance.report.views.html import to_html

        write_atomically(html, to_html(outcome))
    raise typer.Exit(outcome.exit_status)
