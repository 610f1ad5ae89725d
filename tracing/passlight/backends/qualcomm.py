"""Qualcomm's QNN. Using its partitioner downloads an SDK, so nothing here touches that."""

from passlight.backends.base import Backend

BACKEND = Backend(name="qualcomm", ids=("QnnBackend",), build_option="EXECUTORCH_BUILD_QNN")
