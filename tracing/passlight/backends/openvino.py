"""OpenVINO."""

from passlight.backends.base import Backend

BACKEND = Backend(
    name="openvino", ids=("OpenvinoBackend",), build_option="EXECUTORCH_BUILD_OPENVINO"
)
