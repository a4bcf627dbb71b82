"""Runs the cases of a plan from `cargo xtask clients`, and notes each in the journal.

It exits with 0 once all have run. After any other end, it is started again for the rest.
"""

import ctypes
import faulthandler
import json
import os
import sys
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

# CUDA_SUCCESS, and what the driver says when it has not been started or has no context.
HEALTHY = {0, 3, 201, 709}


class Recorder:
    """A pytest plugin that picks the cases, limits their time and records their outcomes."""

    def __init__(self, plan: dict[str, Any]) -> None:
        self.plan = plan
        self.done = set(plan["done"])
        self.reports: list[pytest.TestReport] = []
        # pytest redirects the standard streams while a case runs.
        self.log = os.fdopen(os.dup(sys.stderr.fileno()), "w", buffering=1)

    def is_selected(self, case: str) -> bool:
        [(rule, names)] = self.plan["selection"].items()
        if case in self.done:
            return False
        if rule == "starting":
            return case.startswith(tuple(names))
        if rule == "only":
            # A file stands for its cases if it could not be imported.
            return case in names or case.partition("::")[0] in names
        return case not in names

    def note(self, **entry: str) -> None:
        with open(self.plan["journal"], "a") as journal:
            journal.write(json.dumps(entry) + "\n")

    def start(self, case: str) -> None:
        print("\n====", case, file=self.log)
        self.note(case=case)

    def end(self, report: pytest.TestReport | pytest.CollectReport) -> None:
        if report.failed:
            print(report.longreprtext, report.capstdout, file=self.log)
        self.log.write(report.capstderr)
        lines = report.longreprtext.strip().splitlines()
        errors = [line for line in lines if "Error" in line and not line.startswith(" ")]
        self.note(outcome=report.outcome, detail=" ".join(errors[-1:] or lines[-1:])[:500])

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed and report.nodeid not in self.done:
            self.start(report.nodeid)
            self.end(report)

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = [item for item in items if self.is_selected(item.nodeid)]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.reports.append(report)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        self.reports.clear()
        self.start(item.nodeid)
        self.limit_time()
        result = yield
        # Waiting also keeps the findings of work that is still queued with this case.
        is_healthy = ctypes.CDLL("libcuda.so.1").cuCtxSynchronize() in HEALTHY
        ranks = ["failed", "skipped", "passed"]
        self.end(min(reversed(self.reports), key=lambda report: ranks.index(report.outcome)))
        if not is_healthy:
            os._exit(1)
        return result

    def limit_time(self) -> None:
        faulthandler.dump_traceback_later(self.plan["timeout"], exit=True, file=self.log)


def main() -> None:
    plan = json.loads(Path(sys.argv[1]).read_text())
    recorder = Recorder(plan)
    faulthandler.enable(recorder.log)
    options = ["--rootdir=.", "--tb=native", "-qq", "--no-summary"]
    options += ["-p", "no:cacheprovider", "-p", "no:faulthandler", *plan["arguments"]]
    # A file at a time, so that starting again imports only what is left.
    for file in plan["files"]:
        recorder.limit_time()
        status = pytest.main([*options, file], plugins=[recorder])
        if status in (pytest.ExitCode.INTERNAL_ERROR, pytest.ExitCode.USAGE_ERROR):
            sys.exit(status)


if __name__ == "__main__":
    main()
