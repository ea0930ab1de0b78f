"""Run a camera's capture on a thread."""

import threading

from drone_edge.camera.live import Camera
from drone_edge.camera.source import Source


def start_camera(stack, text):
    """Returns the camera, which captures until the stack is closed."""
    camera = Camera("cam0", Source.parse(text))
    thread = threading.Thread(target=camera.capture)
    thread.start()
    stack.callback(thread.join)
    stack.callback(camera.stop)
    return camera
