from typing import Any


def _IterDataPipeSerializationWrapper(datapipe: Any) -> Any:
    """Return the pipe, which pickles as it is."""
    return datapipe


_MapDataPipeSerializationWrapper = _IterDataPipeSerializationWrapper
