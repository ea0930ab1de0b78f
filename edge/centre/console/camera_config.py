"""Write a camera's masks, zones and pose as config."""

from typing import Any

import tomli_w
import yaml

from drone_edge.setup_contract import SetupValues


def as_toml(camera: str, values: SetupValues) -> str:
    """Return the camera's table for a node's config file."""
    return tomli_w.dumps(_settings(camera, values), indent=2)


def as_inventory(node: str, camera: str, values: SetupValues) -> str:
    """Return the node's entry for the playbook's inventory. `node` is its name without the site."""
    inventory = {"nodes": {"hosts": {node: {"settings": _settings(camera, values)}}}}
    return yaml.safe_dump(inventory, default_flow_style=None, sort_keys=False)


def _settings(camera: str, values: SetupValues) -> dict[str, Any]:
    return {"cameras": {camera: values.model_dump(mode="json", exclude_none=True)}}
