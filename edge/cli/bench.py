"""The `bench` command."""

import json
from typing import Annotated, Any

from typer import Option

from drone_edge.cli import shared
from drone_edge.cli.settings import DETECTION, GivenSettings, takes_settings


@takes_settings("camera", *DETECTION, "zero_copy")
def bench(
    given: GivenSettings,
    seconds: Annotated[float, Option(min=0.1, max=3600, help="How long to measure, unless a file ends first.")] = 20,
    as_json: shared.JsonOption = False,
) -> None:
    """Measure speed, latency, memory and power on this box."""
    stop = shared.stop_on_signals()
    from drone_edge.bench.measure import measure_node

    result = measure_node(given.load(), seconds, stop)
    if as_json:
        shared.show(json.dumps(result))
    else:
        _show(result)


def _show(result: dict[str, Any]) -> None:
    rates = [[camera, str(fps)] for camera, fps in result["fps"].items()]
    rates.append(["one camera could reach", str(result["capacity_fps"])])
    shared.show_table(f"Speed, over {result['frames']} frames", ["Camera", "Frames a second"], rates)
    latencies = [[name, *map(str, figures.values())] for name, figures in result["latency_ms"].items()]
    shared.show_table("Latency", ["", "p50, ms", "p99, ms", "Samples"], latencies)
    for key, title, unit in (
        ("stage_ms", "Time", "ms a frame"),
        ("memory_mb", "Memory", "MB"),
        ("power_w", "Power", "W"),
    ):
        # A power rail keeps the name that the board gives it.
        rows = [
            [name if key == "power_w" else name.replace("_", " "), str(value)] for name, value in result[key].items()
        ]
        if rows:
            shared.show_table(title, ["", unit], rows)
