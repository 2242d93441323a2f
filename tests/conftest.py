# SPDX-License-Identifier: GPL-2.0
"""Has pytest choose and order our unittest classes, and lose none of their verdicts.

A class may say how many `seconds` it takes, so that slow ones start first; that it is `long`;
and with which `options` it boots a lab, which decides its tier and what is built beforehand.
"""

import os
import time
import traceback

import pytest
from xdist.scheduler import LoadScopeScheduling

from lab import kbuild

# A test that takes this long has hung.
DEADLINES = {"stock": 3600, "debug": 3600, "long": 4 * 3600}


def pytest_addoption(parser):
    parser.addoption("--tier", action="append", choices=list(DEADLINES))
    parser.addoption("--word", action="append", default=[])


def kernel(item):
    return item.cls.options.kernel if hasattr(item.cls, "options") else None


def tier(item):
    if getattr(item.cls, "long", False):
        return "long"
    return "debug" if kernel(item) in kbuild.FLAVOURS else "stock"


def matching(items, word):
    return {item for item in items if word == f"kernel={kernel(item)}" or word.lower()
            in f"{item.cls.__module__}.{item.cls.__name__}.{item.name}".lower()}


def pytest_collection_modifyitems(config, items):
    defined = [item for item in items if item.cls.__module__ == item.module.__name__]
    tiers = config.getoption("tier")
    usual = [item for item in defined if tier(item) in (tiers or ("stock", "debug"))]
    chosen = set()
    for word in config.getoption("word") or [""]:
        chosen |= matching(usual, word) or matching([] if tiers else defined, word)
    items[:] = sorted((item for item in defined if item in chosen),
                      key=lambda item: -getattr(item.cls, "seconds", 0))
    for item in items:
        item.add_marker(pytest.mark.timeout(DEADLINES[tier(item)]))


class ClassesInOrder(LoadScopeScheduling):
    """From version 3.5, xdist would start with the classes that have the most tests."""

    def _assign_work_unit(self, node):
        scopes = map(self._split_scope, self.collection)
        self.workqueue.move_to_end(next(filter(self.workqueue.__contains__, scopes)), last=False)
        super()._assign_work_unit(node)


def pytest_xdist_make_scheduler(config, log):
    return ClassesInOrder(config, log)


@pytest.fixture(autouse=True, scope="class")
def class_cleanups(request):
    """A lab gives its verdict as it stops, and pytest 7 ignores what a class's clean-ups raise."""
    yield
    errors = vars(request.cls).get("tearDown_exceptions", [])
    # A set-up that timed out has left its clean-ups undone.
    request.cls.doClassCleanups()
    if errors := errors + request.cls.tearDown_exceptions:
        raise BaseExceptionGroup("the class's clean-up failed", [error[1] for error in errors])


def pytest_runtest_call(item):
    """Report each TAP case, and each subtest that fails or skips. The item is unittest's result.

    Debian 12's pytest-subtests reports none that passes, and takes a failure after a skip for one.
    """
    started = time.monotonic()
    skip_whole = item.addSkip

    def report(subtest, outcome, detail):
        nonlocal started
        seconds, started = time.monotonic() - started, time.monotonic()
        item.ihook.pytest_runtest_logreport(report=pytest.TestReport(
            item.nodeid, item.location, {}, outcome, detail, "call", duration=seconds,
            subtest=subtest.id().removeprefix(subtest.test_case.id())))

    def add_subtest(test, subtest, error):
        if error:
            report(subtest, "failed", "".join(traceback.format_exception(error[1])))
            # The deadline strikes once, so the test must not go on.
            if isinstance(error[1], pytest.fail.Exception):
                raise error[1]
        elif "tap" in subtest.params:
            report(subtest, "passed", None)

    def add_skip(test, reason):
        if hasattr(test, "test_case"):
            report(test, "skipped", (*item.location[:2], str(reason)))
        else:
            skip_whole(test, reason)

    item.addSubTest, item.addSkip, item.failfast = add_subtest, add_skip, False


def pytest_report_teststatus(report, config):
    """No dots for tests/run, whose workers would mix them into a test's output."""
    return (report.outcome, "", "") if config.getoption("no_summary") else None


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    """tests/run takes each class's share of this."""
    (yield).get_result().worker_cpu = sum(os.times()[:4])
