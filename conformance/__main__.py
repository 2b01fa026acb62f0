import re
import sys

from conformance.support.interruption import catch_signals


def _start_workers_early(command: str) -> None:
    """Guesses which worker the command will need. Starting up is much of a sweep or a gauntlet."""
    from conformance.backends.worker.process import DRIVER_SERVICE, JOB_SERVICE, start_spare_worker

    if command.startswith("sweep"):
        start_spare_worker(DRIVER_SERVICE)
    elif re.match("run|gauntlet", command) and not re.search(r"--(op|help|scheduler|jobs.1\b)", command):
        start_spare_worker(JOB_SERVICE, "conformance.commands.run")


def main() -> None:
    catch_signals()  # before the slow imports, so that a signal during them still ends in a report
    _start_workers_early(" ".join(sys.argv[1:]))
    from conformance import cli
    from conformance.cli.streams import harden_streams
    from conformance.support.tuning import tune_process

    tune_process()
    harden_streams()
    cli.main()


if __name__ == "__main__":
    main()
