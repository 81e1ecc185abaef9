"""What the peer scripts share: staying offline, and reporting a time."""

import json
import os
import time
from collections.abc import Callable

OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "NO_ALBUMENTATIONS_UPDATE": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "PROJ_NETWORK": "OFF",
}


def stay_offline() -> None:
    """Switch off telemetry and update checks. Call it before importing a peer: some run then."""
    os.environ.update(OFFLINE)


def timed(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def report(seconds: float, **counts: int) -> None:
    # The newline ends any progress bar, so that the JSON is a line of its own.
    print("\n" + json.dumps({"seconds": round(seconds, 4), **counts}))
