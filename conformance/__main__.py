from conformance.support.interruption import catch_signals


def main() -> None:
    catch_signals()  # before the slow imports, so that a signal during them still ends in a report
    from conformance import cli
    from conformance.cli.streams import harden_streams
    from conformance.support.tuning import tune_process

    tune_process()
    harden_streams()
    cli.main()


if __name__ == "__main__":
    main()
