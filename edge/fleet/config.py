"""The site's config in a bundle, and each node's on its box.

The installer runs this module: with a config, to check it; with a node's JSON too, to print the two merged.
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

_IDENTITY = ("node", "broker_cert", "broker_key")


def site_config(path: Path) -> str:
    """The file as typed, comments and all, set to use the bundle's model."""
    load_settings({}, path)
    keys = read_toml(path)
    for key in _IDENTITY:
        if key in keys:
            raise InputError(f"{path} sets {key}, which every box would then share; the playbook gives each its own")
    if Path(keys.get("model", installed.MODEL)) != installed.MODEL:
        raise InputError(f"{path} sets model, a file that the boxes lack; remove the key and give the file as --model")
    if Path(keys.get("state_dir", installed.STATE)) != installed.STATE:
        raise InputError(f"{path} sets state_dir, but the service can write only to {installed.STATE}; remove the key")
    return ("" if "model" in keys else f'model = "{installed.MODEL}"\n') + read_text(path)


def node_config(site: Path, node: Path) -> str:
    try:
        merged = _merge(read_toml(site), json.loads(read_text(node)))
        Settings.model_validate(merged)
        text = tomli_w.dumps(merged)
    except ValidationError as error:
        raise InputError(f"in the node's settings: {explain(error, Settings, None, overridden=set())}") from None
    except (ValueError, TypeError) as error:
        raise InputError(f"cannot use {node}: {error}") from None
    return f"# The site's config with this node's settings. The next rollout replaces this file.\n{text}"


def _merge(base: Any, over: Any) -> Any:
    if isinstance(base, dict) and isinstance(over, dict):
        return base | {key: _merge(base.get(key), value) for key, value in over.items()}
    return over


def _check(config: Path) -> None:
    if load_settings({}, config).model != installed.MODEL:
        print(f'the bundle\'s model is not used until the config says model = "{installed.MODEL}"')


if __name__ == "__main__":
    try:
        if len(sys.argv) == 2:
            _check(Path(sys.argv[1]))
        else:
            sys.stdout.buffer.write(node_config(Path(sys.argv[1]), Path(sys.argv[2])).encode())
    except DroneEdgeError as problem:
        sys.exit(f"error: {problem}")
