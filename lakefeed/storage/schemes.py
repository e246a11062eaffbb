"""Chooses the `Storage` for the config's `lake`."""

import re

# A new storage adds its line here. Each is imported only when a lake uses it, since cloud libraries are slow to import.
_BY_SCHEME = {
    "s3": "lakefeed.storage.s3:S3Storage",
}
LOCATION_FORMS = " or ".join(["a folder", *(f"{scheme}://bucket/prefix" for scheme in _BY_SCHEME)])


def is_bucket_url(location: str) -> bool:
    """True if the location names a bucket in an object store that lakefeed knows."""
    match = re.match(r"(\w+)://[^/]", location)
    return match is not None and match[1] in _BY_SCHEME
