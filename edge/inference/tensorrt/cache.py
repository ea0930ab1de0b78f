"""Engines on disk: a line of JSON that says what the plan was built for, then the plan."""

import hashlib
import logging
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ValidationError

from drone_edge.files import replacing
from drone_edge.inference.tensorrt.variant import Variant

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BuiltEngine:
    """A serialised engine, and which variant it is."""

    plan: bytes
    variant: Variant
    fallbacks: list[str]  # why each better variant failed


class _Header(BaseModel):
    platform: dict[str, str]
    variant: Variant
    fallbacks: list[str]
    sha256: str


def read_engine(path: Path, platform: dict[str, str]) -> BuiltEngine | None:
    """Read a cached engine. Return None if there is none, or, with a warning, if it is damaged or out of date."""
    if not path.exists():
        return None
    line, _, plan = path.read_bytes().partition(b"\n")
    try:
        header = _Header.model_validate_json(line)
    except ValidationError:
        header = None
    if header is None or header.sha256 != hashlib.sha256(plan).hexdigest():
        log.warning("rebuilding %s: the file is damaged", path.name)
        return None
    for name, current in platform.items():
        if (stored := header.platform.get(name)) != current:
            log.warning("rebuilding %s: it is for %s %s, and this is %s", path.name, name, stored, current)
            return None
    return BuiltEngine(plan, header.variant, header.fallbacks)


def write_engine(path: Path, platform: dict[str, str], built: BuiltEngine) -> None:
    """Store an engine, with the platform that it was built for."""
    digest = hashlib.sha256(built.plan).hexdigest()
    header = _Header(platform=platform, variant=built.variant, fallbacks=built.fallbacks, sha256=digest)
    with replacing(path) as partial:
        partial.write_bytes(header.model_dump_json().encode() + b"\n" + built.plan)
