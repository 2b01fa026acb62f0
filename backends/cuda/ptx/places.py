"""The source lines of instructions, from PTX's `.file` and `.loc` directives."""

import codecs
import os
import re

FILE = re.compile(r'^[ \t]*\.file\s+(\d+)\s+"((?:\\.|[^"\\\n])*)".*', re.MULTILINE)
_OF_A_TOOLKIT = re.compile(r"^<|(site|dist)-packages/|^/usr/include/|/(bin/\.\.|targets/[^/]+)/include/")


def files_in(ptx: str) -> dict[str, str]:
    """Gives the name of each file by its number."""
    return {n: os.fsdecode(codecs.escape_decode(os.fsencode(name))[0]) for n, name in FILE.findall(ptx)}


class Places:
    """Follows a module's text. Code from a toolkit's header counts as the user's line that called it."""

    def __init__(self, text: str) -> None:
        self._files, self.current = files_in(text), ""
        self._known: dict[tuple[str, ...], str] = {}

    def follow(self, directive: str) -> None:
        """Takes what follows `.loc`: a file, a line and a column, and perhaps where they were inlined."""
        own, _, caller = (
            tuple(re.findall(r"(?<![\w$])\d+", p)[:3]) for p in directive.partition("inlined_at")
        )
        if len(own) < 2 or own[1] == "0":  # the compiler's own code, which belongs to no line
            return
        file = self._files.get(own[0], "")
        is_users = file and not _OF_A_TOOLKIT.search(file)
        self.current = self._known[own] = f"{file}:{own[1]}" if is_users else self._known.get(caller, "")
