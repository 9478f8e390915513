"""Prints, as a CMake list, the folder and the version of this interpreter's PyTorch. Exits with 1 if it has none."""

import importlib.util
import runpy
import sys
from pathlib import Path

spec = importlib.util.find_spec("torch")
if spec is None or spec.origin is None:
    sys.exit(1)
folder = Path(spec.origin).parent
print(folder, runpy.run_path(str(folder / "version.py"))["__version__"], sep=";", end="")
