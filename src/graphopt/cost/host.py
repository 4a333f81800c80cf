"""What sets this machine's speed apart from another's."""

import hashlib
import json
import os
import platform
import re
from pathlib import Path

from graphopt.limits import usable_cores
from graphopt.tfapi import onednn

_DEFAULT_MEGAHERTZ = 2500.0


def cores() -> int:
    """As many as TensorFlow gives one kernel."""
    chosen = os.environ.get("TF_NUM_INTRAOP_THREADS", "")
    return (int(chosen) if chosen.isdecimal() else 0) or usable_cores()


def grappler_ops() -> float:
    """Grappler assumes one operation in each cycle of each core."""
    return cores() * float(_cpu_field("cpu MHz") or _DEFAULT_MEGAHERTZ) * 1e6


def description() -> dict[str, str]:
    """A profile holds for the machine and the settings that it was measured with."""
    flags = (_cpu_field("flags") or "").split()
    return {
        "cpu": _cpu_field("model name") or platform.processor() or platform.machine(),
        "vectors": next((f for f in ("amx_tile", "avx512f", "avx2") if f in flags), "other"),
        "cores": str(cores()),
        "onednn": "on" if onednn.is_enabled() else "off",
    }


def profile_name() -> str:
    digest = hashlib.sha256(json.dumps(description()).encode()).hexdigest()
    return f"host-{digest[:8]}"


def _cpu_field(name: str) -> str | None:
    try:
        text = Path("/proc/cpuinfo").read_text(errors="replace")
    except OSError:
        return None
    found = re.search(rf"^{name}\s*: (.+)$", text, re.MULTILINE)
    return found[1] if found else None
