"""Prepare the site's config for a bundle, and each node's config for its box.

Installed scripts run this module, so its name and arguments must not change:

    python -m drone_edge.fleet.config CONFIG             checks the config
    python -m drone_edge.fleet.config CONFIG NODE.json   prints the config with the node's settings merged in
"""

import json
import sys
from pathlib import Path
from typing import Any

import tomli_w
from pydantic import ValidationError

from drone_edge.config.errors import explain
from drone_edge.config.settings import Settings, load_settings
from drone_edge.core.errors import DroneEdgeError, InputError
from drone_edge.files import read_text, read_toml
from drone_edge.fleet import installed

_NODE_ONLY_KEYS = ("node", "broker_cert", "broker_key", "broker_client_id")
_PLAYBOOK_DEFAULTS = {"remote": "setup"}  # as its broker has certificates and an ACL


def site_config(path: Path) -> str:
    """Check a site's config, and return its text, set to use the bundle's model. Its comments are kept."""
    load_settings({}, path)
    keys = read_toml(path)
    for key in _NODE_ONLY_KEYS:
        if key in keys:
            raise InputError(f"{path} sets {key}, which every box would then share; the playbook gives each its own")
    if Path(keys.get("model", installed.MODEL_PATH)) != installed.MODEL_PATH:
        raise InputError(f"{path} sets model, a file that the boxes lack; remove the key and give the file as --model")
    for name, camera in Settings.model_validate(keys).cameras.items():
        if camera.model not in (None, installed.MODEL_PATH):
            raise InputError(
                f"{path} gives {name} a model, which the bundle would lack; copy the file to the box,"
                " and name it in that node's settings"
            )
    if Path(keys.get("state_dir", installed.STATE_DIR)) != installed.STATE_DIR:
        raise InputError(
            f"{path} sets state_dir, but the service can write only to {installed.STATE_DIR}; remove the key"
        )
    return ("" if "model" in keys else f'model = "{installed.MODEL_PATH}"\n') + read_text(path)


def node_config(site: Path, node: Path) -> str:
    """Return the site's config as TOML, with the settings from a node's JSON file merged in."""
    try:
        merged = _merge(_PLAYBOOK_DEFAULTS | read_toml(site), json.loads(read_text(node)))
        Settings.model_validate(merged)
        text = tomli_w.dumps(merged)
    except ValidationError as error:
        raise InputError(f"in the node's settings: {explain(error, Settings, None, overridden=set())}") from None
    except (ValueError, TypeError) as error:
        raise InputError(f"cannot use {node}: {error}") from None
    return f"# The site's config with this node's settings. The next rollout replaces this file.\n{text}"


def _merge(base: Any, override: Any) -> Any:
    """Merge tables at every depth. Any other value of `override` replaces that of `base`."""
    if isinstance(base, dict) and isinstance(override, dict):
        return base | {key: _merge(base.get(key), value) for key, value in override.items()}
    return override


def _check(config: Path) -> None:
    if load_settings({}, config).model != installed.MODEL_PATH:
        print(f'the bundle\'s model is not used until the config says model = "{installed.MODEL_PATH}"')


if __name__ == "__main__":
    try:
        if len(sys.argv) == 2:
            _check(Path(sys.argv[1]))
        else:
            sys.stdout.buffer.write(node_config(Path(sys.argv[1]), Path(sys.argv[2])).encode())
    except DroneEdgeError as problem:
        sys.exit(f"error: {problem}")
