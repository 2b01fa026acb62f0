"""Which values are the same for every thread of a group, so that a barrier may depend on them."""

from conformance.ops.ir import nodes as ir


def divergent_barrier(program: ir.Program) -> tuple[str, ir.Barrier] | None:
    """Finds a barrier that only part of a group might reach, with its place."""
    if not ir.has_barrier(program.body):
        return None
    changing = {buffer.name for buffer in program.buffers if buffer.role != "input"}
    per_thread = object()
    # Names, and the blocks that hold statements, each with what is influenced by it.
    influences: dict[object, list[object]] = {}
    barriers: list[tuple[str, str, ir.Barrier]] = []

    def depend(target: object, place: str, expr: ir.Expr) -> None:
        influences.setdefault(("block", place), []).append(target)
        for node in ir.postorder(expr):
            if isinstance(node, ir.Var):
                influences.setdefault(node.name, []).append(target)
            elif (isinstance(node, ir.Index) and node.kind in ("global_id", "local_id")) or (
                isinstance(node, ir.Load) and node.buffer in changing
            ):
                influences.setdefault(per_thread, []).append(target)

    def visit(block: ir.Block, place: str) -> None:
        for position, statement in enumerate(block):
            here = f"{place}[{position}]"
            if isinstance(statement, ir.Let | ir.Assign):
                depend(statement.name, place, statement.value)
            elif isinstance(statement, ir.Loop):
                depend(statement.counter, place, statement.count)
            elif isinstance(statement, ir.Barrier):
                barriers.append((here, place, statement))
            for label, inner in ir.blocks(statement).items():
                depend(("block", f"{here}.{label}"), place, *ir.expressions(statement))
                visit(inner, f"{here}.{label}")

    visit(program.body, "body")
    varying = reachable([per_thread], influences)
    return next(((here, barrier) for here, place, barrier in barriers if ("block", place) in varying), None)


def reachable(starts: list[object], edges: dict[object, list[object]]) -> set[object]:
    found, pending = set(starts), list(starts)
    while pending:
        for target in edges.get(pending.pop(), ()):
            if target not in found:
                found.add(target)
                pending.append(target)
    return found
