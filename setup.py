"""Map the top-level folders into the one `drone_edge` namespace."""

from setuptools import find_namespace_packages, setup

FOLDERS = {
    "drone_edge": "edge",
    "drone_edge.plugins": "plugins",
    "drone_edge.export": "export",
    "drone_edge.calibration": "calibration",
    "drone_edge.starter": "starter",
    "drone_edge.fleet.systemd": "systemd",  # no code: the files that `drone-edge bundle` ships
}

setup(
    package_dir=FOLDERS,
    packages=[
        *FOLDERS,
        *(
            f"{name}.{child}"
            for name, folder in FOLDERS.items()
            for child in find_namespace_packages(folder, exclude=["*__pycache__*"])
        ),
    ],
    package_data={
        "": [
            "*.cu",
            "*.cuh",
            "*.onnx",
            "*.safetensors",
            "**/*.html",
            "**/*.js",
            "**/*.css",
            "**/*.svg",
            "**/*.kml",
            "py.typed",
        ],
        "drone_edge.fleet.systemd": ["*", "site/*"],
    },
)
