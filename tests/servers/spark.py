"""Jars for PySpark, so that a session needs no download of its own."""

import importlib.util
import re
from pathlib import Path

from . import packages


def own_jars():
    """The folder of the jars that come with PySpark."""
    spec = importlib.util.find_spec("pyspark")
    if not spec:
        raise RuntimeError("The tests need PySpark. Install lakefeed with the extra `spark`.")
    return Path(spec.origin).parent / "jars"


def delta_jars():
    """The paths, as text, of delta-spark and of those of its dependencies that PySpark lacks."""
    present = {_artifact(jar) for jar in own_jars().iterdir()}
    return [str(jar) for jar in sorted(packages.jars("delta").iterdir()) if _artifact(jar) not in present]


def _artifact(jar):
    return re.split(r"-\d", jar.name)[0]
