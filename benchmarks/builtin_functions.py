"""All of `builtins` with cold caches, on the default driver or on each .icd file that is named."""

import sys
import tempfile
from collections import Counter
from pathlib import Path

from measure import conformance, measure

from conformance import load_report

TARGET = 300  # seconds

for icd in sys.argv[1:] or [""]:
    with tempfile.TemporaryDirectory() as folder:
        saved, where = Path(folder, "report.json"), ["--backend", "opencl:0", *["--icd", icd] * bool(icd)]
        time = measure(conformance("builtins", *where, "--report", str(saved)), folder, statuses=(0, 1))
        report = load_report(saved)
    ids, statuses = {r.op for r in report.results}, Counter(r.status for r in report.results)
    print(f"{report.backends['opencl:0'].driver}: {time}, {time.seconds / TARGET:.2f} of its target")
    print(f"  {len({x.partition('.')[0] for x in ids})} functions, {len(ids):,} ids, {dict(statuses)}")
    print(f"  {sum(r.cases for r in report.results):,} cases")
