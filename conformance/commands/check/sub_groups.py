"""Gives Oclgrind the sub-groups that it lacks, written in OpenCL C.

Lanes trade values by atomics and at barriers with no fence, so a collective orders no access of the kernel's
and hides no race. Every wait is at one barrier instruction, and a thread that is at one of the kernel's own
barriers keeps coming back to it, so sub-groups may take different paths.
"""

from conformance.backends.opencl.variants import SubGroups
from conformance.backends.source import Source
from conformance.commands.check.parsing import with_header

FILE = "conformance-sub-groups"  # as Oclgrind's complaints name this code

# OpenCL C 1.2 has no variables outside kernels, but Oclgrind keeps constants in memory that can be written.
_CORE = """
constant uint cf_room[2049] = {1};
volatile global uint *cf_words(void) { volatile size_t cf_at = (size_t)cf_room; return (global uint *)cf_at; }
uint cf_id(void) {
    return (get_local_id(2) * get_local_size(1) + get_local_id(1)) * get_local_size(0) + get_local_id(0);
}
uint cf_threads(void) { return get_local_size(0) * get_local_size(1) * get_local_size(2); }
uint cf_width(void) { return min((uint)CF_SIZE, cf_threads()); }
uint cf_first(uint cf_w) { return cf_id() / cf_w * cf_w; }
uint cf_count(uint cf_w) { return min(cf_w, cf_threads() - cf_first(cf_w)); }
__attribute__((noinline)) void cf_tick(void) { barrier(CF_FENCE); }
void cf_post(ulong cf_x) {
    atomic_xchg(cf_words() + 2 * cf_id(), (uint)cf_x);
    atomic_xchg(cf_words() + 2 * cf_id() + 1, (uint)(cf_x >> 32));
    atomic_xchg(cf_words() + 2048, 1u);
    cf_tick();
}
ulong cf_peek(uint cf_n) {
    return upsample(atomic_or(cf_words() + 2 * cf_n + 1, 0u), atomic_or(cf_words() + 2 * cf_n, 0u));
}
void cf_done(void) { cf_tick(); atomic_xchg(cf_words() + 2048, 0u); cf_tick(); }
void cf_wait(void) {
    for (uint cf_busy = 1; cf_busy; cf_done()) { cf_tick(); cf_busy = atomic_or(cf_words() + 2048, 0u); }
}
"""
_TYPED = """
__attribute__((overloadable)) {t} cf_from({t} cf_x, uint cf_lane, uint cf_w) {{
    cf_post(as_{bits}(cf_x));
    if (cf_lane < cf_count(cf_w)) cf_x = as_{t}(({bits})cf_peek(cf_first(cf_w) + cf_lane));
    cf_done();
    return cf_x;
}}"""
_FOLD = """
__attribute__((overloadable)) {t} cf_{name}({t} cf_x, uint cf_end, uint cf_w) {{
    cf_post(as_{bits}(cf_x));
    {t} cf_a = {start};
    for (uint cf_n = 0; cf_n < cf_end; cf_n++) {{
        {t} cf_b = as_{t}(({bits})cf_peek(cf_first(cf_w) + cf_n));
        cf_a = {step};
    }}
    cf_done();
    return cf_a;
}}"""
# Each type's bits, and its least and greatest values.
_TYPES = {
    "int": ("uint", "INT_MIN", "INT_MAX"),
    "uint": ("uint", "0", "UINT_MAX"),
    "long": ("ulong", "LONG_MIN", "LONG_MAX"),
    "ulong": ("ulong", "0", "ULONG_MAX"),
    "float": ("uint", "-INFINITY", "INFINITY"),
    "double": ("ulong", "-INFINITY", "INFINITY"),
}
_STEPS = {"add": "cf_a + cf_b", "min": "cf_b < cf_a ? cf_b : cf_a", "max": "cf_b > cf_a ? cf_b : cf_a"}
_LANE = "(cf_id() % cf_width())"
_MACROS = {
    "get_sub_group_local_id()": _LANE,
    "get_sub_group_id()": "cf_id() / cf_width()",
    "get_sub_group_size()": "cf_count(cf_width())",
    "get_max_sub_group_size()": "cf_width()",
    "get_num_sub_groups()": "(cf_threads() + cf_width() - 1) / cf_width()",
    "get_enqueued_num_sub_groups()": "get_num_sub_groups()",
    "get_local_linear_id()": "(size_t)cf_id()",
    "sub_group_barrier(...)": "cf_post(0), cf_done()",
    "sub_group_broadcast(x, n)": "cf_from(x, n, cf_width())",
    "sub_group_shuffle_up(x, n)": f"cf_from(x, {_LANE} - (n), cf_width())",
    "sub_group_shuffle_down(x, n)": f"cf_from(x, {_LANE} + (n), cf_width())",
    "work_group_broadcast(x, n)": "cf_wait(), cf_from(x, n, cf_threads())",
    "barrier(x)": "cf_wait(), barrier(x)",
    "work_group_barrier(x, ...)": "barrier(x)",
}
for _prefix in ("", "intel_"):
    _MACROS[f"{_prefix}sub_group_shuffle(x, n)"] = "cf_from(x, n, cf_width())"
    _MACROS[f"{_prefix}sub_group_shuffle_xor(x, n)"] = f"cf_from(x, {_LANE} ^ (n), cf_width())"
for _scope, _wait, _width in (("sub_group", "", "cf_width()"), ("work_group", "cf_wait(), ", "cf_threads()")):
    _ends = {"reduce": f"cf_count({_width})", "scan_exclusive": f"cf_id() % {_width}"}
    for _kind, _end in (_ends | {"scan_inclusive": f"cf_id() % {_width} + 1"}).items():
        _MACROS |= {f"{_scope}_{_kind}_{op}(x)": f"{_wait}cf_{op}(x, {_end}, {_width})" for op in _STEPS}
    _MACROS[f"{_scope}_any(x)"] = f"{_scope}_reduce_max((int)((x) != 0))"
    _MACROS[f"{_scope}_all(x)"] = f"{_scope}_reduce_min((int)((x) != 0))"


def _library() -> str:
    parts = [_CORE]
    for t, (bits, least, most) in _TYPES.items():
        parts.append(_TYPED.format(t=t, bits=bits))
        for (name, step), start in zip(_STEPS.items(), ("0", most, least), strict=True):
            parts.append(_FOLD.format(t=t, bits=bits, name=name, step=step, start=start))
    parts += [f"#undef {head.partition('(')[0]}\n#define {head} ({body})" for head, body in _MACROS.items()]
    return "\n".join(parts)


def with_sub_groups(source: Source, sub_groups: SubGroups, *, fenced: bool = False) -> Source:
    """Puts the library ahead of the text. If `fenced`, each collective orders all of the group's accesses."""
    fence = "CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE" if fenced else "0"
    library = _library().replace("CF_SIZE", str(sub_groups.size)).replace("CF_FENCE", fence)
    source = source._replace(defines=(*sub_groups.extensions, *source.defines))
    return with_header(source, FILE, library.replace("cf_", "conformance_"))
