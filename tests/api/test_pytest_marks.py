"""The `conformance_backends` mark never lets a test pass without a backend that it names."""

import os
import subprocess
import sys
from xml.etree import ElementTree

from conftest import ROOT

TESTS = """
import pytest

needs = pytest.mark.conformance_backends

@needs("reference")
def test_plain(conformance_backend): pass

@needs("cuda")
@needs("reference")
def test_stacked(conformance_backend): pass

@needs("cuda")
class TestClass:
    @needs("reference")
    def test_nested(self, conformance_backend): pass

@needs(backends="cuda")
def test_keyword(conformance_backend): pass

@needs("reference", require="gpu")
def test_require(conformance_backend): pass

@needs(*[])
def test_empty(conformance_backend): pass

@needs("")
def test_blank(conformance_backend): pass

@needs("cuda")
def test_without_the_fixture(): pass

@needs("reference")
def test_has_what_it_names(): pass

@pytest.mark.conformance_backend("cuda")
def test_misspelled(conformance_backend): pass

@pytest.mark.parametrize("x", [pytest.param(1, marks=needs("cuda"))])
def test_parameter(conformance_backend, x): pass
"""


def test_only_tests_with_all_their_backends_pass(tmp_path):
    (tmp_path / "test_marks.py").write_text(TESTS)
    command = [sys.executable, "-m", "pytest", "--conformance-backend", "reference", "--junit-xml", "j.xml"]
    environment = os.environ | {"PYTHONPATH": str(ROOT), "CUDA_VISIBLE_DEVICES": ""}
    subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True)
    cases = list(ElementTree.parse(tmp_path / "j.xml").iter("testcase"))
    failed = {case.get("name").partition("[")[0] for case in cases if case.find("error") is not None}
    every = {case.get("name").partition("[")[0] for case in cases}
    assert (every - failed, len(every)) == ({"test_plain", "test_has_what_it_names"}, 11)
