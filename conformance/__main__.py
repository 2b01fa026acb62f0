from conformance import cli
from conformance.cli.streams import harden_stdout


def main() -> None:
    harden_stdout()
    cli.main()


if __name__ == "__main__":
    main()
