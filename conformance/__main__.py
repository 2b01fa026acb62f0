import sys

from conformance.support.interruption import catch_signals


def main() -> None:
    catch_signals()  # before the slow imports, so that a signal during them still ends in a report
    if sys.argv[1:2] == ["sweep"]:  # starting up is half of a quick sweep
        from conformance.backends.worker.process import start_spare_worker

        start_spare_worker()
    from conformance import cli
    from conformance.cli.streams import harden_streams
    from conformance.support.tuning import tune_process

    tune_process()
    harden_streams()
    cli.main()


if __name__ == "__main__":
    main()
