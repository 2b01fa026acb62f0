"""The executor gives every task an answer, whatever its lanes do."""

from contextlib import ExitStack
from functools import partial

import pytest
from bent import Bent

from conformance import DeviceError
from conformance.commands.run import RunPlan
from conformance.engine.executor import LOST, Declined, Lane, Reply, is_for, perform_here
from conformance.engine.local import LocalExecutor
from conformance.engine.request import Request
from conformance.engine.task import Bundle, Task


def bundle(targets, seconds=0.0, group="", backend="host"):
    return Bundle(tuple(Task("c", target, backend) for target in targets), seconds, group)


def executor_with(*lanes):
    executor = LocalExecutor(RunPlan(Request("audit")), ExitStack())
    executor._lanes = lambda _: [lane if isinstance(lane, Lane) else Lane(lane) for lane in lanes]
    return executor


def answers_from(*lanes, bundles=None):
    answers = executor_with(*lanes).run(bundles or [bundle("ab"), bundle("c")])
    return [getattr(answer, "reason", answer) for answer in answers.values()]


def echo(tasks):
    return [Reply(task.target) for task in tasks]


def decline(tasks):
    raise Declined


def test_a_declined_bundle_goes_to_another_lane():
    assert answers_from(decline, echo) == ["a", "b", "c"]


@pytest.mark.parametrize("performer", [decline, lambda tasks: []])
def test_a_task_that_no_lane_answers_is_lost(performer):
    assert answers_from(performer) == [LOST] * 3


def test_a_lane_takes_only_its_own_backends_bundles():
    bundles = [bundle("a", group="x", backend="x"), bundle("b", group="y", backend="y")]
    assert answers_from(Lane(echo, partial(is_for, "y")), bundles=bundles) == [LOST, "b"]


def test_a_lane_keeps_to_its_group_and_then_starts_the_longest():
    order, bundles = [], [bundle("a", 1, "x"), bundle("b", 4, "y"), bundle("c", 2, "z"), bundle("d", 5, "x")]
    executor_with(echo).run([*bundles, bundle("e", 3, "z")], lambda task, answer: order.append(answer))
    assert "".join(order) == "daecb"


@pytest.mark.parametrize(("reason", "after"), [("crash", "crash"), (LOST, "c")])
def test_a_devices_error_answers_for_its_group_and_a_lost_process_for_its_bundle(reason, after):
    def perform(tasks):
        return [Reply(DeviceError(reason, "why"))] if tasks[0].target == "a" else echo(tasks)

    bundles = [bundle("ab", 2, "x"), bundle("c", 1, "x"), bundle("d", 1, "y")]
    assert answers_from(perform, bundles=bundles) == [reason, reason, after, "d"]


def test_after_a_stop_only_true_answers_are_kept_and_no_work_starts():
    def perform(tasks):
        executor.stop()
        return [Reply("a"), Reply(DeviceError("crash", "its worker was killed"))]

    executor = executor_with(perform)
    assert list(executor.run([bundle("ab", 1), bundle("c")]).values()) == ["a"]
    assert executor.run([bundle("d")]) == {}


def test_a_bundle_ends_at_an_error_that_its_plan_lets_through():
    class Plan:
        def perform(self, tasks, backends):
            yield backends[tasks[0].backend].id
            raise DeviceError("hang", "why")

    first, second = perform_here(Plan(), {"x": Bent()}, bundle("abc", backend="x").tasks)
    assert (first, second.answer.reason) == (Reply("opencl:0"), "hang")


def test_a_plan_that_only_listens_hears_of_lost_tasks():
    heard = []
    executor_with(lambda tasks: echo(tasks[:1])).run(
        [bundle("ab")], lambda task, answer: heard.append(answer)
    )
    assert (heard[0], heard[1].reason, len(heard)) == ("a", LOST, 2)
