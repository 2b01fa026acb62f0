"""Finds and runs nvcc, and the assembler that comes with it.

nvcc hands its arguments to a shell and splits them at commas. So none of them holds a user's text: the
source is a file with a fixed name, and each folder is a link that is named from the scratch folder.
"""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from conformance.backends.includes import IncludeFolders
from conformance.support.errors import DeviceError, UsageError, quoted

SETTING = "CONFORMANCE_NVCC"  # the path of the one nvcc to use, or "none"

# Through these the environment could loosen a strict build.
_HIDDEN = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "CUDAFE_FLAGS", "NVVM_FLAGS", "PTXAS_FLAGS")
_PERMISSIVE = ("--expt-relaxed-constexpr", "--extended-lambda", "-Wno-deprecated-gpu-targets")
_NAME = "conformance-kernel"


class Nvcc(NamedTuple):
    path: str
    version: str
    origin: str

    def __str__(self) -> str:
        return f"nvcc {self.version} ({self.origin})"

    @property
    def major(self) -> int:
        return int(self.version.partition(".")[0])

    def compile(self, text: str, flags: Sequence[str], folders: IncludeFolders) -> tuple[str, str]:
        """Gives the PTX and the log."""
        scratch, (own, *named) = folders.scratch, map(folders.relative, folders.links)
        (scratch / f"{_NAME}.cu").write_bytes(text.encode())
        command = ["-ptx", *flags, *_PERMISSIVE, *self._packages_headers(scratch), f"{_NAME}.cu"]
        try:
            # As in a user's own build, a file such as "vector" beside the source hides no <vector>.
            log = self._run(
                [*command, f"-Xcompiler=-iquote,{own}", *(f"-I{link}" for link in named)], scratch
            )
        except DeviceError as error:
            if "No such file or directory" not in error.message:
                raise
            links = (own, *named, *map(folders.relative, folders.last))
            log = self._run([*command, *(f"-I{link}" for link in links)], scratch)
        return (scratch / f"{_NAME}.ptx").read_text(errors="replace"), log

    def assemble(self, ptx: str, flags: Sequence[str], scratch: Path) -> bytes:
        """Gives the cubin. Contraction is the assembler's work too, so it takes the same flags."""
        (scratch / f"{_NAME}.ptx").write_bytes(ptx.encode())
        try:
            self._run(["-cubin", *flags, "-Wno-deprecated-gpu-targets", f"{_NAME}.ptx"], scratch)
        except DeviceError as error:
            raise DeviceError(error.reason, error.message.replace(f"{_NAME}.ptx", "PTX")) from None
        return (scratch / f"{_NAME}.cubin").read_bytes()

    def _packages_headers(self, scratch: Path) -> Iterator[str]:
        """Gives the flags that offer the headers of NVIDIA's packages, behind all others."""
        for number, folder in enumerate(_in_wheels("*/include")):
            if folder.parent.resolve() != Path(self.path).resolve().parent.parent:
                if not (link := scratch / f"conformance-headers-{number}").is_symlink():
                    link.symlink_to(folder)
                yield f"-Xcompiler=-idirafter,{link.name}"

    def _run(self, arguments: Sequence[str], scratch: Path) -> str:
        environment = {name: value for name, value in os.environ.items() if name not in _HIDDEN}
        done = subprocess.run(
            [self.path, *arguments],
            cwd=scratch,
            env=environment | {"TMPDIR": ".", "LC_ALL": "C", "PWD": str(scratch)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
        log = (done.stdout + done.stderr).decode(errors="replace")
        if done.returncode:
            log = log.replace(f' in the compilation of "{_NAME}.cu"', "")
            if re.search("Failed to preprocess host compiler|cannot execute 'cc1plus'", log):
                log += "nvcc needs the host's C++ compiler; install g++"
            raise DeviceError("build-failed", f"the kernel did not build with {self}:\n{log}")
        return log


@cache
def compilers() -> tuple[Nvcc, ...]:
    """Lists each nvcc that runs, in the order of preference: the nvcc extra's, and then the toolkit's."""
    if (setting := os.environ.get(SETTING)) == "none":
        return ()
    if setting:
        if not (chosen := _probed(shutil.which(setting), SETTING)):
            raise UsageError(f"{SETTING} takes the path of an nvcc, or none, not {quoted(setting, 200)}")
        return (chosen,)
    homes = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH")]
    search = os.pathsep.join([*os.get_exec_path(), *(f"{home}/bin" for home in homes if home)])
    found = [_probed(str(path), "the nvcc extra") for path in _in_wheels("cu*/bin/nvcc")[:1]]
    return tuple(filter(None, [*found, _probed(shutil.which("nvcc", path=search), "the host's toolkit")]))


def _in_wheels(pattern: str) -> list[Path]:
    """Finds files of NVIDIA's packages, which all install into one folder."""
    folders = (Path(entry, "nvidia").absolute() for entry in sys.path)
    return [path for folder in folders for path in sorted(folder.glob(pattern))]


def _probed(path: str | None, origin: str) -> Nvcc | None:
    if not path:
        return None
    try:
        done = subprocess.run([path, "--version"], stdin=subprocess.DEVNULL, capture_output=True)
    except OSError:
        return None
    version = re.search(rb"release \S+ V(\d+[\d.]*)", done.stdout)
    return Nvcc(str(Path(path).absolute()), version[1].decode(), origin) if version else None
