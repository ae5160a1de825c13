"""Tables and fleets on Spark's workers.

Devices are hashed into buckets, so that Python is entered once for many of them.
"""

try:
    from trellisd.spark.batch import decode_frame
    from trellisd.spark.streaming import fleet_events
except ModuleNotFoundError as error:
    if (error.name or "").partition(".")[0] not in ("pandas", "pyarrow", "pyspark"):
        raise
    raise ModuleNotFoundError(
        f"trellisd.spark needs {error.name}. Install it with: pip install 'trellisd[spark]'",
        name=error.name,
    ) from None

__all__ = ["decode_frame", "fleet_events"]
