"""Declares OpenVINO, of which passlight knows only the id and the build option."""

from passlight.backends.base import Backend

BACKEND = Backend(
    name="openvino", ids=("OpenvinoBackend",), build_flags="-DEXECUTORCH_BUILD_OPENVINO=ON"
)
