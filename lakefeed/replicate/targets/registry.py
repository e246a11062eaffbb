"""Chooses the `Target` for a target's settings."""

import pkgutil
from typing import NamedTuple

from lakefeed.config.targets import Cql, DynamoDB, TargetSettings
from lakefeed.errors import UsageError
from lakefeed.replicate.targets.base import Target
from lakefeed.replicate.throttle import TargetThrottle


class _Implementation(NamedTuple):
    setting: str  # its key in the config
    class_name: str  # imported only when it is used, since its driver is optional
    extra: str  # of the package, which installs that driver


# A new target adds its line here.
_BY_SETTINGS = {
    DynamoDB: _Implementation("dynamodb", "lakefeed.replicate.targets.dynamodb.target:DynamoTarget", "dynamodb"),
    Cql: _Implementation("cql", "lakefeed.replicate.targets.cql.target:CqlTarget", "cassandra"),
}


def connect(settings: TargetSettings, throttle: TargetThrottle) -> Target:
    """The caller closes it."""
    chosen = _BY_SETTINGS[type(settings.store)]
    try:
        target_class: type[Target] = pkgutil.resolve_name(chosen.class_name)
    except ModuleNotFoundError as error:
        raise UsageError(
            f"A `{chosen.setting}` target needs its driver, the Python module {error.name}.",
            f"Install lakefeed[{chosen.extra}].",
        ) from None
    return target_class(settings, throttle)
