"""The pages that a new user follows: their commands and links must work from a clone."""

import re
import shlex
import sys
from itertools import pairwise

import pytest
import typer
from conftest import ROOT

PAGES = ["README.md", "docs/getting-started.md"]
WRITING = ("--out", "--report", "--html", "--junit", "--save", ">")


@pytest.fixture(scope="module")
def commands(app):
    return typer.main.get_command(app).commands


def faults_in(text, commands):
    """Lists the commands and options that do not exist, and the files that are read and never made."""
    made, faults = set(), []
    for block in re.findall(r"```sh\n(.*?)```", text, re.DOTALL):
        for line in block.splitlines():
            words = shlex.split(line.removeprefix("python -m "), comments=True)
            made |= {word for before, word in pairwise(words) if before in WRITING}
            if words[:1] != ["conformance"]:
                continue
            if words[1] not in commands:
                faults.append(words[1])
                continue
            known = {name for parameter in commands[words[1]].params for name in parameter.opts}
            own = words[: words.index("--")] if "--" in words else words
            faults += [word for word in own if word.startswith("--") and word not in known]
            paths = [word for word in words if re.search(r"/|\.(py|toml|cl|cu|json|vec)$", word)]
            faults += [path for path in paths if path not in made and not (ROOT / path).exists()]
    return faults


@pytest.mark.parametrize("page", PAGES)
def test_each_command_has_real_options_and_files(page, commands):
    text = (ROOT / page).read_text()
    assert all(f"conformance {name} " in text for name in ("certify", "trace", "check", "run --library"))
    assert faults_in(text, commands) == []


def test_a_command_that_cannot_run_is_noticed(commands):
    lines = "conformance judge mine.py\nconformance run --fast --report a.json\nconformance cook\n"
    assert faults_in(f"```sh\n{lines}conformance verify a.json\n```", commands) == [
        "mine.py",
        "--fast",
        "cook",
    ]


@pytest.mark.parametrize("page", [*PAGES, "docs/README.md"])
def test_each_link_leads_to_a_file(page):
    links = re.findall(r"\]\(([^#)]+)[^)]*\)", (ROOT / page).read_text())
    assert links and [link for link in links if not ((ROOT / page).parent / link).exists()] == []


@pytest.mark.drivers
def test_the_traced_example_fails_at_its_atomic_and_passes_when_fixed(cli, tmp_path):
    (example := tmp_path / "centre.py").write_text((ROOT / "examples/trace/centre.py").read_text())
    command = ["trace", "--json", "--", sys.executable, "centre.py"]
    cause, fixed = cli(*command).json["results"][0], cli(*command, "--fixed").json
    line = next(n for n, text in enumerate(example.read_text().splitlines(), 1) if "atomic_cmpxchg" in text)
    assert (cause["op"], cause["diagnosis"]) == ("add_rows", "float-atomic")
    assert f"centre.py:{line}:" in cause["message"]
    assert (fixed["verdict"], fixed["timeline"]["launches"]) == ("pass", [300, 300])
