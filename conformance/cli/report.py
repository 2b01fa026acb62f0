"""The `report` and `draw` commands."""

import math
from functools import partial
from pathlib import Path
from typing import Annotated, cast, get_args

from rich.console import Console
from typer import Argument, Exit, Option

from conformance.backends.interface import check_choice
from conformance.cli.delivery import check_destinations
from conformance.commands.check.arguments import parse_extent
from conformance.commands.check.outputs import Typed, chosen_output, difference, output_of_npy
from conformance.report.outcomes import result_of
from conformance.report.pictures.capture import Fit, heatmap, picture_of_output
from conformance.report.pictures.scales import Scale, ScaleName
from conformance.report.pictures.stored import MAX_SIDE, PaletteName
from conformance.report.results import load_report
from conformance.report.views.printing import say
from conformance.report.views.text import details, headline
from conformance.support.errors import UsageError, quoted
from conformance.support.files import write_atomically


def report(
    file: Annotated[Path, Argument(metavar="FILE", help="A saved report or certificate.")],
    html: Annotated[Path, Option("--html", metavar="OUT", help="Where to write the page.")],
) -> None:
    """Write a report or certificate as one HTML page."""
    from conformance.commands.certify.document import Certificate, document_from, read_json
    from conformance.commands.certify.summary import account_of, driver_findings
    from conformance.commands.certify.verifying import verify_document
    from conformance.commands.safety import matrix_in
    from conformance.report.views.html import to_html

    check_destinations([file], [html])
    document = document_from(raw := read_json(file), str(file))
    if isinstance(document, Certificate):
        faults = verify_document(raw, file)[1].faults
        matrix = matrix_in([document.report, *(x.report for x in document.driver.values())], str(file))
        account, wrong = account_of(document), driver_findings(document)
        write_atomically(html, to_html(document.report, document, faults, matrix, account, wrong))
    else:
        write_atomically(html, to_html(document, matrix=matrix_in([document], str(file))))


def _range_of(text: str) -> tuple[float, float]:
    try:
        low, high = map(float, text.split(".."))
    except ValueError:
        low = high = math.nan
    if not -math.inf < low < high < math.inf:
        raise UsageError(
            f"--range takes two finite numbers, the lower first, as in -1..1, not {quoted(text)}"
        )
    return low, high


def _read(path: Path, name: str | None, shape: str | None) -> Typed:
    is_npy = path.suffix.lower() == ".npy"
    t, values = output_of_npy(path) if is_npy else chosen_output(load_report(path), name, path)
    extent = values.shape if shape is None else parse_extent(shape, "--shape")
    if math.prod(extent) != values.size:
        raise UsageError(f"{path}: has {values.size:,} elements, which do not fill --shape {shape}")
    return Typed(t, values.reshape(extent))


def _draw_alone(output: Typed, png: Path, fit: Fit, palette: PaletteName, size: int) -> None:
    from conformance.report.views.png import heatmap_png

    levels, scale, sheet = heatmap(*output, size, fit)
    write_atomically(png, heatmap_png(levels, palette, size))
    notes = [f"{output.type}{list(output.values.shape)}", *sheet.notes()]
    notes.append(f"{scale.name} scale from {scale.low:.6g} to {scale.high:.6g}")
    say(Console(stderr=True), f"{png}: {'; '.join(notes)}")


def _draw_against(
    expected: Typed, actual: Typed, png: Path, fit: Fit, palette: PaletteName, size: int
) -> bool:
    from conformance.report.views.png import encoded, triptych

    if not (outcome := difference(expected, actual)):
        held = " and ".join(f"{t}{list(values.shape)}" for t, values in (actual, expected))
        raise UsageError(f"--against needs an output of the same type and length, and these are {held}")
    shape = max(expected.values.shape, actual.values.shape, key=len)
    picture = picture_of_output(
        actual.type, expected.values.reshape(shape), actual.values.reshape(shape), fit=fit, side=size
    )
    write_atomically(png, encoded(triptych(picture, palette, size)))
    result, console = result_of(outcome, "draw", "", "", "file"), Console(stderr=True)
    say(console, f"{png}: {headline(result) if result.mismatches else 'the bytes are the same'}")
    for label, text in details(result):
        say(console, f"  {label:<10} {text}")
    return not result.mismatches


def draw(
    file: Annotated[
        Path, Argument(metavar="FILE", help="An .npy file, or a report of `check --keep-outputs`.")
    ],
    png: Annotated[Path, Option("--png", metavar="OUT", help="Where to write the picture.")],
    against: Annotated[
        Path | None,
        Option("--against", metavar="FILE", help="What was expected: draw both, and their difference."),
    ] = None,
    output: Annotated[
        str | None, Option("--output", metavar="NAME", help="Which output of a report.")
    ] = None,
    shape: Annotated[str | None, Option("--shape", metavar="ROWSxCOLUMNS", help="Default: as saved.")] = None,
    scale: Annotated[
        str,
        Option(
            "--scale", metavar="linear|log|percentile", help="Default: log for a wide range, else linear."
        ),
    ] = "auto",
    palette: Annotated[str, Option("--palette", metavar="viridis|grey")] = "viridis",
    fixed: Annotated[
        str | None, Option("--range", metavar="LOW..HIGH", help="Default: from the finite values.")
    ] = None,
    size: Annotated[int, Option("--size", metavar="PIXELS", help="The longest side of a heatmap.")] = 512,
) -> None:
    """Draw an output as a heatmap. NaN is magenta, and infinity white."""
    check_choice("--scale", scale, get_args(ScaleName))
    check_choice("--palette", palette, ("viridis", "grey"))
    if not 1 <= size <= MAX_SIDE:
        raise UsageError(f"--size takes from 1 to {MAX_SIDE} pixels, not {quoted(size)}")
    if fixed is not None and scale == "percentile":
        raise UsageError("--scale percentile chooses the range, so it cannot go with --range")
    fit = partial(
        Scale.fitted, name=cast(ScaleName, scale), fixed=None if fixed is None else _range_of(fixed)
    )
    check_destinations([path for path in (file, against) if path], [png])
    actual, how = _read(file, output, shape), (png, fit, cast(PaletteName, palette), size)
    if against is None:
        _draw_alone(actual, *how)
    elif not _draw_against(_read(against, output, shape), actual, *how):
        raise Exit(1)
