from conformance import cli
from conformance.backends.tuning import tune_process
from conformance.cli.streams import harden_stdout


def main() -> None:
    tune_process()
    harden_stdout()
    cli.main()


if __name__ == "__main__":
    main()
