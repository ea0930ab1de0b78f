"""The `build` command."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from drone_edge.cli import shared
from drone_edge.cli.settings import GivenSettings, takes_settings
from drone_edge.core.errors import DroneEdgeError, InputError
from drone_edge.core.options import ReducedPrecision

if TYPE_CHECKING:
    from drone_edge.inference.tensorrt.search import EngineSearch

log = logging.getLogger(__name__)


@takes_settings("scan", "state_dir")
def build(
    given: GivenSettings,
    model: Annotated[Path | None, Argument(help="A model file. [default: each camera's, or the starter]")] = None,
    precision: Annotated[
        ReducedPrecision | None, Option(help="Build only this. [default: all that the model allows]")
    ] = None,
    size: Annotated[str, Option(metavar="WxH", help="The camera's frame size.")] = "1920x1080",
) -> None:
    """Build, check and time TensorRT engines ahead of the first run, and keep the fastest."""
    from drone_edge.fleet.installed import as_service_user, default_config

    frame_size = shared.parse_size(size)
    model = model and model.resolve()  # the service's user may not be able to stay in this folder
    with as_service_user():
        from drone_edge.inference.scan import input_shape
        from drone_edge.inference.tensorrt.detector_network import DetectorNetwork
        from drone_edge.inference.tensorrt.search import EngineSearch
        from drone_edge.model.file import load_model
        from drone_edge.verification.file import load_verifier
        from drone_edge.verification.network import VerifierNetwork

        settings = replace(given, config=given.config or default_config()).load(model=model)
        models = {each.digest: each for each in map(load_model, [model] if model else settings.model_paths)}
        is_int8 = precision == ReducedPrecision.INT8
        searches = []
        for loaded in models.values():
            if is_int8 and loaded.spec.precision != "int8":
                raise InputError(
                    f"an INT8 engine needs a model with Q/DQ nodes, and this one is {loaded.spec.precision}"
                )
            network = DetectorNetwork(loaded, *input_shape(settings.scan, frame_size, loaded.spec))
            search = EngineSearch(network, settings.state_dir)
            if precision:
                search.families = [each for each in search.families if each[0][0].is_int8 == is_int8]
            searches.append(search)
        in_use = [search.cache.folder for search in searches]
        for search in searches:
            _build_all(search, in_use)
        for verifier in dict.fromkeys(map(load_verifier, models.values())):
            try:
                _build_all(EngineSearch(VerifierNetwork(verifier), settings.state_dir), in_use)
            except DroneEdgeError as error:
                log.warning("the verifier will run on the CPU: %s", error)


def _build_all(search: "EngineSearch", in_use: list[Path]) -> None:
    """Build every variant that has not yet succeeded, and print the fastest engine. Raise if none of them works."""
    search.build_all()
    records = search.cache.records()
    asked = [records.get(str(variant)) for family in search.families for group in family for variant in group]
    built = search.cache.read_engine()
    if built is None or not any(record and not record.failure for record in asked):
        raise DroneEdgeError(search.failures()[0])
    search.cache.remove_unused(in_use)
    shared.show(f"{built.variant}: {search.cache.engine_path}")
