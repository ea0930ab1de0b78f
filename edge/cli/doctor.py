"""The `doctor` command."""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from drone_edge.cli import shared
from drone_edge.cli.settings import BROKER, GivenSettings, takes_settings
from drone_edge.core.errors import DroneEdgeError


@takes_settings("camera", "model", "state_dir", *BROKER)
def doctor(
    given: GivenSettings,
    as_json: shared.JsonOption = False,
    support: Annotated[
        Path | None, Option(metavar="FILE.zip", help="Also write an archive for support, free of secrets.")
    ] = None,
) -> None:
    """Check this box, its cameras and its broker, and say how to fix what is wrong."""
    from drone_edge.fleet.installed import as_service_user, default_config

    given = replace(given, config=given.config or default_config())
    if support:
        shared.check_output(support, given.config or Path())
    findings = []
    settings = None
    with as_service_user():
        from drone_edge.fleet.doctor.runner import run_checks
        from drone_edge.fleet.doctor.support import write_support_archive

        for finding in run_checks(given.load):
            findings.append(finding)
            shared.show(json.dumps(finding._asdict()) if as_json else finding)
    if support:
        with suppress(DroneEdgeError):
            settings = given.load()
        write_support_archive(support, findings, settings)
    if any(finding.status == "fail" for finding in findings):
        raise Exit(1)
