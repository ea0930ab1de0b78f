"""Keep each camera's usual view in the state folder, and pass on a person's acceptance of a new one."""

import copy
import hashlib
import io
import time
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np

from drone_edge.camera.sight.reference import Reference
from drone_edge.camera.sight.usual_view import MIN_LASTING_S, STALE_S, UsualView
from drone_edge.core.pose import Pose
from drone_edge.files import replacing

FORMAT_VERSION = 1
_REFERENCES = ("recent", "in_colour", "in_monochrome")
_FLAGS = ("was_monochrome", "has_moved", "unseen_s", "last_matched", "drifting_s")


class ViewFile:
    """The file of one camera. It is ignored once the camera has another source or pose, as it then has another view."""

    def __init__(self, state_dir: Path, camera: str, address: str = "", pose: Pose | None = None) -> None:
        self.path = state_dir / "views" / f"{camera}.npz"
        self.acceptance = state_dir / "views" / f"{camera}.accepted"  # its presence is the request
        # Files that were written before a pose had these fields must keep their key.
        unused = {name for name in ("roll_deg", "distortion") if pose and not getattr(pose, name)}
        self._key = hashlib.sha256(ascii((address, pose and pose.model_dump(exclude=unused))).encode()).hexdigest()

    @property
    def before_move(self) -> "ViewFile":
        """A second file, for the view that this pose had when a camera that had moved was given another."""
        file = copy.copy(self)
        file.path = self.path.parent / "moved" / self.path.name
        return file

    def load(self) -> UsualView:
        """Return the stored view, or an empty one if there is none that can be used."""
        with suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile), np.load(self.path) as stored:
            if stored["format_version"] == FORMAT_VERSION and stored["key"] == self._key:
                return _decode(stored)
        return UsualView()

    def save(self, usual: UsualView) -> None:
        arrays = {f"{name}.{key}": value for name in _REFERENCES for key, value in vars(getattr(usual, name)).items()}
        arrays |= {name: getattr(usual, name) for name in _FLAGS}
        np.savez(data := io.BytesIO(), format_version=FORMAT_VERSION, key=self._key, saved_s=time.time(), **arrays)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(self.path) as partial:
            partial.write_bytes(data.getbuffer())


def _decode(stored: np.lib.npyio.NpzFile) -> UsualView:
    def value(key: str) -> object:
        array = stored[key]
        return array if array.dtype in (np.float32, np.complex64) else array.tolist()

    usual = UsualView(**{name: stored[name].item() for name in _FLAGS})
    for name in _REFERENCES:
        vars(getattr(usual, name)).update({key: value(f"{name}.{key}") for key in vars(Reference(0))})
    stopped_s = abs(time.time() - stored["saved_s"].item())
    if stopped_s > STALE_S:
        has_lasting = max(usual.in_colour.age_s, usual.in_monochrome.age_s) >= MIN_LASTING_S
        if not (has_lasting or usual.unseen_s):
            usual.recent = Reference(usual.recent.memory_s)  # its landmarks may have been clouds
        usual.unseen_s += stopped_s
    return usual
