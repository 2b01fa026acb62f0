"""Sets the built-ins of saved runs side by side, for `compare`, `report` and `check`."""

from collections.abc import Iterator, Sequence

from conformance.commands.builtins.function import WIDTHS
from conformance.commands.builtins.table import builtins_of
from conformance.report.results import Report, Result
from conformance.report.safety import CHECK, Column, Driver, Matrix, classify, stored_matrix


def _language_of(backend: str, results: Sequence[Result]) -> str:
    """Tells the language by the ids, and by the backend's name where both languages have them all."""
    languages = ("cuda", "opencl") if backend.startswith(("cuda", "ptx")) else ("opencl", "cuda")
    return max(languages, key=lambda language: sum(r.op in builtins_of(language) for r in results))


def _widths_of(language: str, op: str, subject: str | None) -> Sequence[int]:
    rows = [row for row in builtins_of(language).get(op, ()) if (row.overload or None) == subject]
    return [width for row in rows for width in row.widths] or WIDTHS


def columns_of(reports: Sequence[Report], prefix: str = "", *, is_altered: bool = False) -> list[Column]:
    """Gives each backend whose built-ins one file holds. The prefix tells its names from another file's."""
    return [column for report in reports for column in _columns(report, prefix, is_altered)]


def _columns(report: Report, prefix: str, is_altered: bool) -> Iterator[Column]:
    by_backend: dict[str, list[Result]] = {}
    for result in report.results:
        if result.check == CHECK:
            by_backend.setdefault(result.backend, []).append(result)
    loosen = report.settings.get("loosen")
    built = f", with --loosen {', '.join(map(str, loosen))}" if loosen and isinstance(loosen, list) else ""
    built += ", with --no-optimise" * (report.settings.get("optimise") is False)
    for name, results in by_backend.items():
        description = f"{device.driver} on {device.name}" if (device := report.backends.get(name)) else name
        driver = Driver(prefix + name, _language_of(name, results), description + built)
        yield Column(driver, results, (report.version, report.settings.get("seed")), is_altered)


def matrix_of(columns: Sequence[Column]) -> Matrix | None:
    return classify(columns, _widths_of) if columns else None


def matrix_in(reports: Sequence[Report], origin: str) -> Matrix | None:
    """Takes the reports of one file, and gives the matrix of a comparison or of a run's own backends."""
    return stored_matrix(reports[0], origin) or matrix_of(columns_of(reports))
