"""The `selftest` command."""

from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from drone_edge.cli import shared
from drone_edge.cli.settings import GivenSettings, takes_settings


@takes_settings("model", "state_dir")
def selftest(
    given: GivenSettings,
    output: Annotated[Path, Option("--output", "-o", help="The report to write.")] = Path("drone-edge-report.zip"),
) -> None:
    """Try all that needs NVIDIA's hardware on this box, and write a report that is free of secrets."""
    from drone_edge.fleet.installed import as_service_user, default_config

    given = replace(given, config=given.config or default_config())
    shared.check_output(output, given.config or Path())
    findings = []
    with as_service_user():
        from drone_edge.bench.selftest import run_trials
        from drone_edge.fleet.doctor.runner import run_machine_checks
        from drone_edge.fleet.doctor.support import write_support_archive

        settings = given.load()
        for finding in chain(run_machine_checks(settings), run_trials(settings)):
            findings.append(finding)
            shared.show(finding)
    write_support_archive(output, findings, settings)
    shared.show(f"The report is {output}")
    if any(finding.status == "fail" for finding in findings):
        raise Exit(1)
