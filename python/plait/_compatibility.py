"""Keeps the extension module from being loaded into a PyTorch that it was not compiled for."""

import importlib.metadata
import json
import shlex
import sys

import torch

from plait._build import TORCH_VERSION


def require_matching_torch() -> None:
    if str(torch.__version__) != TORCH_VERSION:
        # Without --no-cache-dir pip would reuse the wheel that it built before.
        command = [sys.executable, "-m", "pip", "install", "--force-reinstall", "--no-deps", "--no-cache-dir"]
        raise ImportError(
            f"plait was built for PyTorch {TORCH_VERSION}, but PyTorch {torch.__version__} is loaded. Rebuild it:\n"
            f"    {shlex.join([*command, _source()])}"
        )


def _source() -> str:
    """The source from which pip installed plait, or a placeholder if it installed a wheel."""
    origin = json.loads(importlib.metadata.distribution("plait").read_text("direct_url.json") or "{}")
    url: str = origin.get("url", "")
    if vcs := origin.get("vcs_info"):
        return f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    return url if url and not url.endswith(".whl") else "PATH/TO/PLAIT/SOURCE"
