"""Walks clang's tree from a kernel through the functions that it reaches, for each language."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import islice

from conformance.backends.source import Source
from conformance.commands.check.code import Call, Code, Conversion, Variable
from conformance.commands.check.parsing import (
    Cursor,
    Parsed,
    Stretch,
    Token,
    has_initialiser,
    kind_of,
    operator_of,
    printed,
    walk,
)

_FUNCTIONS = ("FUNCTION_DECL", "FUNCTION_TEMPLATE", "CXX_METHOD", "CONSTRUCTOR", "CONVERSION_FUNCTION")
_SCOPES = {"NAMESPACE", "LINKAGE_SPEC", "UNEXPOSED_DECL", "STRUCT_DECL", "CLASS_DECL", "CLASS_TEMPLATE"}
_SCOPES |= {"CLASS_TEMPLATE_PARTIAL_SPECIALIZATION"}
_LOOPS = ("FOR_STMT", "WHILE_STMT", "DO_STMT")
# These match clang's own spellings of types and attributes, and the names of built-ins.
_FLOATS = {"float": "f32", "double": "f64", "half": "f16", "__half": "f16", "__nv_bfloat16": "bf16"}
_FLOAT = re.compile(rf"\b(?:atomic_)?({'|'.join(_FLOATS)})[234]?\b")
_INTEGER = re.compile(r"(?:__\w+ |const |volatile )*(unsigned |signed )?(char|short|int|long)")
_SUB_GROUP_SIZE = re.compile(rb"__attribute__\(\(intel_reqd_sub_group_size\((\d+)\)")
_CONVERSION = re.compile(r"convert_(u?(?:char|short|int|long))\d*(?:_(rt[ezpn]))?")

_Node = tuple[Cursor, str, Sequence[Cursor]]


def _type_of(cursor: Cursor) -> str:
    return str(cursor.type.get_canonical().spelling)


def _floats_in(spelled: str) -> set[str]:
    return {_FLOATS[name] for name in _FLOAT.findall(spelled)}


def _spine(cursor: Cursor | None) -> Iterator[Cursor]:
    """Follows first children, which lead from a call to its function."""
    while cursor is not None:
        yield cursor
        cursor = next(cursor.get_children(), None)


def _product_in(operand: Cursor) -> Cursor | None:
    """Gives the product that an operand is, within any brackets, signs and implicit conversions."""
    wrappers = ("PAREN_EXPR", "UNEXPOSED_EXPR", "UNARY_OPERATOR")
    inner = next((each for each in _spine(operand) if kind_of(each) not in wrappers), None)
    is_binary = inner is not None and kind_of(inner) == "BINARY_OPERATOR"
    return inner if is_binary and operator_of(inner) == "*" else None


class _Reader(ABC):
    def __init__(self, source: Source, parsed: Parsed) -> None:
        self._code, self._parsed, self._entry = Code(), parsed, source.plain_name
        self._functions: dict[str, list[Cursor]] = {}
        self._globals: dict[str, Cursor] = {}
        self._macros: dict[str, Cursor] = {}
        self._uses: list[tuple[Stretch, str]] = []  # of macros
        self._expansions: dict[str, list[list[Token]]] = {}
        self._unreached: list[Stretch] = []
        # A template's parameters are taken for floats, unless the kernel's name gives it none.
        self._given = _floats_in(source.entry) if "<" in source.entry else {"f32"}
        self._index(parsed.unit.cursor)

    def read(self) -> Code:
        self._code.is_whole = self._entry in self._functions
        operators = [name for name in self._functions if re.match(r"operator\W", name)]
        reached = [self._entry, *operators] if self._code.is_whole else list(self._functions)
        for name in reached:  # which grows
            for function in self._functions[name]:
                reached += sorted((self._read_function(function) & self._functions.keys()) - set(reached))
        others = self._functions.keys() - reached
        self._unreached = [self._parsed.stretch(each) for name in others for each in self._functions[name]]
        return self._code

    def _index(self, scope: Cursor) -> None:
        for cursor in scope.get_children():
            if (kind := kind_of(cursor)) == "MACRO_DEFINITION":
                self._macros[cursor.spelling] = cursor
            elif kind == "MACRO_INSTANTIATION":
                self._uses.append((self._parsed.stretch(cursor), cursor.spelling))
            elif kind in _FUNCTIONS and any(kind_of(c) == "COMPOUND_STMT" for c in cursor.get_children()):
                self._functions.setdefault(re.sub(r"(?<!operator)<.+", "", cursor.spelling), []).append(
                    cursor
                )
            elif kind in _SCOPES:
                self._index(cursor)
            elif kind == "VAR_DECL":
                self._globals[cursor.spelling] = cursor

    def _floats_of(self, spelled: str) -> set[str]:
        return _floats_in(spelled) | (self._given if "type-parameter" in spelled else set())

    def _read_function(self, function: Cursor) -> set[str]:
        """Adds what a function holds, and gives the names that it uses."""
        nodes, traits = list(walk(function)), self._code.traits
        types = {_type_of(cursor) for cursor, _, _ in nodes}
        self._code.floats |= (floats := self._floats_of(" ".join(types)))
        has_loop = any(kind in _LOOPS for _, kind, _ in nodes)
        for cursor, kind, children in nodes if floats else ():
            if kind.endswith("_OPERATOR") and kind != "UNARY_OPERATOR" and self._is_of_floats(cursor):
                if (operator := operator_of(cursor).rstrip("=")) == "/":
                    traits.add("division")
                    if "f32" in _floats_in(_type_of(cursor)):
                        self._code.divisions.append(self._parsed.stretch(cursor).place)
                elif operator in ("+", "-"):
                    traits.add("sum" if has_loop or "addition" in traits else "addition")
                    products = filter(self._is_of_floats, filter(None, map(_product_in, children)))
                    self._code.fusable += [self._parsed.stretch(product).place for product in products]
        return self._read_body(function, nodes, types)

    def _is_of_floats(self, cursor: Cursor) -> bool:
        spelled = _type_of(cursor)
        return "dependent" in spelled or bool(self._floats_of(spelled) and "*" not in spelled)

    @abstractmethod
    def _read_body(self, function: Cursor, nodes: Sequence[_Node], types: set[str]) -> set[str]: ...

    def _definitions_behind(self, macro: str) -> list[list[Token]]:
        """Gives the tokens of a macro's definition, and of each macro that it names in turn."""
        if macro not in self._expansions:
            names, self._expansions[macro] = [macro] * (macro in self._macros), []
            for name in names:  # which grows
                tokens = list(self._parsed.tokens(self._macros[name].extent))[1:]
                self._expansions[macro].append(tokens)
                names += sorted(({token.text for token in tokens} & self._macros.keys()) - set(names))
        return self._expansions[macro]

    def _macro_behind(self, name: str, at: Stretch) -> tuple[str, tuple[str, ...]]:
        """Finds the macro that wrote a name at a place, if one did, and where definitions spell it."""
        for macro in (macro for use, macro in self._uses if use.holds(at) and at.start < use.end):
            tokens = [t for tokens in self._definitions_behind(macro) for t in tokens if t.text == name]
            if tokens:
                return macro, tuple(dict.fromkeys(token.at.place for token in tokens if token.at.file))
        return "", ()

    def _read_tokens(self, function: Cursor, nodes: Sequence[_Node], types: set[str]) -> set[str]:
        """Finds calls among a function's tokens and its macros', and gives the names that it uses."""
        own = {c.spelling: c for c, kind, _ in nodes if kind in ("VAR_DECL", "PARM_DECL")}
        variables, skipped = self._globals | own, self._parsed.skipped()
        whole, has_floats = self._parsed.stretch(function), bool(self._floats_of(" ".join(types)))
        tokens = [t for t in self._parsed.tokens(function.extent) if not any(s.holds(t.at) for s in skipped)]
        uses = [(use, macro) for use, macro in self._uses if whole.holds(use)]
        runs = [(None, tokens), *((use, run) for use, name in uses for run in self._definitions_behind(name))]
        for use, run in runs:
            words = ["", *(token.text for token in run), "("]  # a macro may end in a function's bare name
            for n, (name, at) in enumerate(run, 1):
                is_known = name in self._functions or name in self._macros or name in variables
                if (
                    name.isidentifier()
                    and words[n + 1] == "("
                    and words[n - 1] not in (".", "->")
                    and not is_known
                ):
                    operand = next((word for word in words[n + 2 : n + 8] if word not in "(&*"), "")
                    is_float = has_floats and use is not None
                    if operand in variables:
                        is_float = bool(self._floats_of(_type_of(variables[operand])))
                    behind = self._macro_behind(name, use._replace(end=use.start)) if use else ("", ())
                    self._code.calls.append(
                        Call(name, use or at, function.spelling, is_float, has_floats, *behind)
                    )
        return {token.text for _, run in runs for token in run}


class CudaReader(_Reader):
    """Goes by tokens alone, since with no system headers clang drops some statements."""

    def _read_body(self, function: Cursor, nodes: Sequence[_Node], types: set[str]) -> set[str]:
        return self._read_tokens(function, nodes, types)


class OpenCLReader(_Reader):
    _has_errors = False

    def read(self) -> Code:
        code = super().read()
        errors = [self._parsed.point(error.location) for error in self._parsed.unit.diagnostics]
        if not all(any(function.holds(at) for function in self._unreached) for at in errors):
            self._code, self._has_errors = Code(), True  # as at a vendor's own built-in
            (code := super().read()).is_whole = False
            code.calls = list({(call.name, call.at[:2]): call for call in code.calls[::-1]}.values())[::-1]
        code.printed += map(printed, self._globals.values())
        for function in self._functions.get(self._entry, ()):
            if size := _SUB_GROUP_SIZE.search(printed(function)):
                code.sub_group_size = int(size[1])
        return code

    def _read_body(self, function: Cursor, nodes: Sequence[_Node], types: set[str]) -> set[str]:
        self._code.printed += [printed(function), types]
        if any("__local" in spelled for spelled in types):
            self._code.traits.add("local")
        has_floats = bool(_floats_in(" ".join(types)))
        for cursor, kind, children in nodes:
            if kind == "CALL_EXPR":
                self._read_call(cursor, children, function.spelling, has_floats)
            elif kind == "COMPOUND_STMT":
                self._read_block(cursor, children)
            elif kind == "FOR_STMT" and kind_of(children[0]) == "DECL_STMT":
                for variable in _unset_in(children[0]):
                    self._read_inline(variable, children[0])
            elif kind == "ASM_STMT":
                self._code.is_whole = False
            elif children and has_floats and (target := _INTEGER.fullmatch(_type_of(cursor))):
                name = "u" * (target[1] == "unsigned ") + target[2]
                if kind == "CSTYLE_CAST_EXPR" or (kind == "UNEXPOSED_EXPR" and len(children) == 1):
                    self._read_conversion(children[-1], name, "rtz")
        self._read_end(function)
        names = {cursor.spelling for cursor, kind, _ in nodes if kind == "DECL_REF_EXPR"}
        return names | self._read_tokens(function, nodes, types) if self._has_errors else names

    def _read_call(self, call: Cursor, children: Sequence[Cursor], caller: str, has_floats: bool) -> None:
        callee = next((each for each in _spine(call) if kind_of(each) == "DECL_REF_EXPR"), None)
        if callee is None or (name := callee.spelling) in self._functions:
            return
        at, is_float = (
            self._parsed.point(callee.location),
            any(_floats_in(_type_of(c)) for c in children[1:2]),
        )
        macro, places = self._macro_behind(name, at)
        operand = children[1].spelling if children[1:] else ""
        self._code.calls.append(Call(name, at, caller, is_float, has_floats, macro, places, operand))
        if children[1:] and (conversion := _CONVERSION.fullmatch(name)):
            self._read_conversion(children[1], conversion[1], conversion[2] or "rtz")

    def _read_conversion(self, operand: Cursor, target: str, rounding: str) -> None:
        is_cast_of_bits = "GENERIC_SELECTION_EXPR" in map(kind_of, islice(_spine(operand), 2))
        if is_cast_of_bits or not self._is_of_floats(operand):
            return
        if any(kind == "DECL_REF_EXPR" for _, kind, _ in walk(operand)):
            at = self._parsed.stretch(operand)
            is_in_macro = any(use.holds(at) for use, _ in self._uses)
            self._code.conversions.append(Conversion(at, target, rounding, is_in_macro))

    def _read_block(self, block: Cursor, statements: Sequence[Cursor]) -> None:
        """Finds the variables that are declared with no value."""
        whole, places = self._parsed.stretch(block), list(map(self._parsed.stretch, statements))
        starts = [*(place.start for place in places), whole.end - 1]
        for n, (statement, at) in enumerate(zip(statements, places, strict=True)):
            # Nothing can be put behind a declaration that one macro wrote together with other statements.
            is_apart = at.file == whole.file and whole.start < at.start < at.end <= starts[n + 1]
            if kind_of(statement) != "DECL_STMT":
                continue
            used = {c.spelling for c, kind, _ in walk(statement) if kind == "DECL_REF_EXPR"}
            for variable in _unset_in(statement):
                if not is_apart or variable.spelling in used:
                    self._read_inline(variable, statement)
                    continue
                is_local = _space_of(variable) == "local"
                earlier = (kind for each in statements[: n * is_local] for _, kind, _ in walk(each))
                may_leave = any(kind in ("RETURN_STMT", "GOTO_STMT") for kind in earlier)
                start = whole.start + 1 if may_leave else None
                self._code.variables.append(Variable(variable.spelling, is_local, at, start))

    def _read_inline(self, variable: Cursor, statement: Cursor) -> None:
        """Finds the declarator of a private variable, in the text or in the macro that wrote it."""
        at = self._parsed.point(variable.location)
        uses = [(use, macro) for use, macro in self._uses if use.holds(at) and at.start < use.end]
        runs = [run for _, macro in uses for run in self._definitions_behind(macro)]
        for run in runs if uses else [list(self._parsed.tokens(statement.extent))]:
            if _space_of(variable) == "private" and (end := _end_of_declarator(variable.spelling, run)):
                found = Variable(variable.spelling, False, end, None, is_inline=True)
                self._code.variables += [found] * (found not in self._code.variables)
                return

    def _read_end(self, function: Cursor) -> None:
        """Takes the result of a function that may end without a return for one more unset variable."""
        body = [child for child in function.get_children() if kind_of(child) == "COMPOUND_STMT"][-1]
        last = [kind_of(statement) for statement in body.get_children()][-1:]
        if function.result_type.get_canonical().spelling == "void" or last == ["RETURN_STMT"]:
            return
        at = self._parsed.point(body.extent.end)
        at = at._replace(start=at.start - 1, end=at.end - 1)
        if at.file and not any(use.holds(at) for use, _ in self._uses):
            result = function.result_type.spelling
            self._code.variables.append(Variable(function.spelling, False, at, None, result_type=result))


def _space_of(variable: Cursor) -> str:
    qualifiers = _type_of(variable).rpartition("*")[2]
    return next((space for space in ("local", "private") if f"__{space}" in qualifiers), "")


def _unset_in(statement: Cursor) -> list[Cursor]:
    variables = [each for each in statement.get_children() if kind_of(each) == "VAR_DECL"]
    return [each for each in variables if not has_initialiser(each) and _space_of(each)]


def _end_of_declarator(name: str, tokens: Sequence[Token]) -> Stretch | None:
    """Gives the place before the comma or semicolon, if the name's first use looks like a declaration."""
    words = [token.text for token in tokens]
    if name not in words[1:]:
        return None
    n, depth = words.index(name), 0
    before = words[n - 1] if n else ""
    if not (before.isidentifier() or before in ("*", ",")) or before in ("return", "else", "do"):
        return None
    if "=" in words[n - 2 : n] or (words[:n].count("(") > words[:n].count(")") and "for" not in words[:n]):
        return None
    for text, at in tokens[n + 1 :]:
        if not depth and text != "[":
            return at._replace(end=at.start) if text in (",", ";") and at.file else None
        depth += (text == "[") - (text == "]")
    return None
