"""The URL of a collection: MongoDB's connection string, with /database/collection as its path."""

import re
from dataclasses import dataclass, field
from urllib.parse import unquote

from lakefeed.connectors.address import Address, UrlForm
from lakefeed.errors import keep_secret

_URL = re.compile(
    r"(?P<scheme>[^:/]+)://(?P<login>[^:/]*(?::.*)?@)?(?P<hosts>[^/@?]+)(?P<path>/[^/?]+/[^/?]+)(?P<query>\?.*)?"
)
_HOST = re.compile(r"(\[[0-9a-fA-F:.]+\]|[^:]+)(:\d{1,5})?")
_OWN_OPTIONS = ("password", "connect_timeout", "query_timeout")
_SECRET_OPTION = re.compile(r"password|authMechanismProperties", re.IGNORECASE)


@dataclass(frozen=True)
class MongoAddress(Address):
    """`host` and `port` are those of the first host."""

    scheme: str = ""
    hosts: str = ""
    query: str = field(default="", repr=False)  # for the driver, as it was written, since an option may be repeated

    @property
    def server(self) -> str:
        return self.hosts


class MongoUrlForm(UrlForm):
    def address(self, url: str) -> Address | None:
        parts = _URL.fullmatch(url)
        if not parts or not all(map(_HOST.fullmatch, parts["hosts"].split(","))):
            return None
        first = super().address(url[: parts.start("hosts")] + parts["hosts"].split(",")[0] + url[parts.end("hosts") :])
        if first is None:
            return None
        options = [item.partition("=") for item in (parts["query"] or "")[1:].split("&") if item]
        for value in (value for name, _, value in options if _SECRET_OPTION.search(name)):
            keep_secret(value)
            keep_secret(unquote(value))
        query = "&".join("".join(item) for item in options if item[0] not in _OWN_OPTIONS)
        return MongoAddress(**vars(first), scheme=parts["scheme"], hosts=parts["hosts"], query=query)


URL_FORM = MongoUrlForm(schemes=("mongodb", "mongodb+srv"), default_port=27017)
