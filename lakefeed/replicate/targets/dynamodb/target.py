"""A DynamoDB table as a target."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, TypeVar

import botocore.session
import pyarrow as pa
from botocore import exceptions
from botocore.config import Config
from botocore.loaders import create_loader

from lakefeed.config.targets import DynamoDB, TargetSettings
from lakefeed.errors import TableStopped, Unavailable, UsageError
from lakefeed.replicate.targets.base import OpenedTable, Target, TargetLayout, TargetRow
from lakefeed.replicate.targets.dynamodb.items import Item, ItemEncoder, ItemKeys, KeyPart, key_parts, request_size
from lakefeed.replicate.throttle import RequestRetries, TargetThrottle

T = TypeVar("T")
R = TypeVar("R")

_MODELS, _MODELS_LOCK = create_loader(), threading.Lock()  # AWS's descriptions of its services, slow to load
_DEFAULT_WORKERS = 8
_BATCH_ITEMS = 25
_BATCH_BYTES = 15_900_000  # of the 16 MB that a request may have, which leaves room for its headers
_THROTTLED = {
    "ProvisionedThroughputExceededException",
    "ThrottlingException",
    "RequestLimitExceeded",
    "LimitExceededException",
    "TransactionConflictException",
    "ReplicatedWriteConflictException",
    "SlowDown",
}
_BAD_ITEM = ("ValidationException", "ItemCollectionSizeLimitExceededException")


class _Refused(Exception):
    """An error that the caller of a request listed as expected. Its arguments are the code and the message."""


def _client(service: str, region: str | None, endpoint_url: str | None, config: Config) -> Any:
    """Each has a session of its own, so that a new connection reads the credentials anew."""
    with _MODELS_LOCK:
        session = botocore.session.get_session()
        session.register_component("data_loader", _MODELS)
        return session.create_client(service, region, endpoint_url=endpoint_url, config=config)


def _identity(table: Any) -> str:
    return str(table.get("TableId") or table["CreationDateTime"].timestamp())


def _key_types(table: Any) -> dict[str, str]:
    """By attribute, the partition key first."""
    types = {found["AttributeName"]: found["AttributeType"] for found in table["AttributeDefinitions"]}
    names = [key["AttributeName"] for key in sorted(table["KeySchema"], key=lambda key: key["KeyType"])]
    return {name: types[name] for name in names}


def _batches(
    rows: Sequence[TargetRow], request: Callable[[TargetRow], Any], most_rows: int
) -> Iterator[list[TargetRow]]:
    batch: list[TargetRow] = []
    size = 0
    for row in rows:
        own = request_size(request(row))
        if batch and (len(batch) == most_rows or size + own > _BATCH_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(row)
        size += own
    if batch:
        yield batch


class DynamoTarget(Target):
    def __init__(self, settings: TargetSettings, throttle: TargetThrottle) -> None:
        assert settings.dynamodb
        self._settings: DynamoDB = settings.dynamodb
        self._throttle, self._overwrite, self._table = throttle, settings.overwrite, self._settings.table
        region, offload, workers = self._settings.region, self._settings.offload, settings.workers or _DEFAULT_WORKERS
        # Retries are made here, where they are counted and can be interrupted.
        config = Config(
            retries={"total_max_attempts": 1},
            max_pool_connections=workers,
            connect_timeout=10,
            parameter_validation=False,
        )
        try:
            self._client = _client("dynamodb", region, self._settings.endpoint_url, config)
            if offload:
                self._s3 = _client("s3", region, offload.endpoint_url, config)
        except (exceptions.BotoCoreError, ValueError) as error:
            raise UsageError(f"DynamoDB: {error}", "Check the target's `region` and `endpoint_url`.") from None
        self._pool = ThreadPoolExecutor(workers)

    def open(self, layout: TargetLayout, create: bool) -> OpenedTable:
        parts = key_parts(self._settings, layout)
        ItemEncoder(self._settings, layout, parts)  # Wrong settings are found before a table is made from them.
        table, created = self._describe(), False
        if table is None:
            if not create:
                raise TableStopped(f"DynamoDB has no table {self._table}.", "Run `lakefeed replicate`.")
            created = self._create(parts)
            table = self._describe()
        retries = RequestRetries(self._throttle)
        while table is None or table["TableStatus"] not in ("ACTIVE", "UPDATING"):
            retries.wait(f"the table {self._table} is not active.")
            table = self._describe()
        self._encoder = ItemEncoder(self._settings, layout, self._stored_parts(table, parts, layout))
        self._keys: ItemKeys = self._encoder
        self._partition_attribute = parts[0].attribute
        if create and self._settings.ttl:
            self._enable_ttl(self._settings.ttl.attribute)
        return OpenedTable(_identity(table), created)

    def open_for_deleting(self, carries_times: bool) -> str | None:
        if (table := self._describe()) is None:
            return None
        self._keys = ItemKeys(self._settings, [KeyPart(name, (), type) for name, type in _key_types(table).items()])
        return _identity(table)

    @property
    def expires_rows(self) -> bool:
        return self._settings.ttl is not None

    def keys(self, batch: pa.RecordBatch) -> list[TargetRow]:
        return self._encoder.keys(batch)

    def encode(self, batch: pa.RecordBatch) -> list[TargetRow]:
        return self._encoder.encode(batch)

    def put(self, rows: Sequence[TargetRow], clock: int) -> None:
        self._in_parallel(self._upload, [row for row in rows if row.payload.objects])
        if self._settings.writes == "single" or not self._overwrite:  # A batch takes no conditions.
            self._in_parallel(self._put_one, rows)
        else:
            self._in_batches(rows, lambda row: {"PutRequest": {"Item": row.payload.item}}, self._put_one)
        if self._settings.offload:
            self._in_parallel(self._delete_unused_objects, [row for row in rows if not (row.is_new or row.error)])

    def delete(self, rows: Sequence[TargetRow], clock: int) -> None:
        if self._settings.writes == "single":
            self._in_parallel(self._delete_one, rows)
        else:
            self._in_batches(rows, lambda row: {"DeleteRequest": {"Key": self._key(row)}}, self._delete_one)
        if self._settings.offload:
            self._in_parallel(self._delete_unused_objects, [TargetRow(row.key) for row in rows if not row.error])

    def holds(self, rows: Sequence[TargetRow]) -> list[bool]:
        def held(row: TargetRow) -> bool:
            found = self._call(self._client.get_item, TableName=self._table, Key=self._key(row), ConsistentRead=True)
            return "Item" in found

        return self._in_parallel(held, rows)

    def scan(self) -> Iterator[tuple[str, dict[str, bytes]]]:
        start: dict[str, Any] | None = {}
        while start is not None:
            found = self._call(self._client.scan, TableName=self._table, ConsistentRead=True, **start)
            items = [item for item in found["Items"] if not self._expired(item)]
            for item in self._in_parallel(self._without_lost_values, items) if self._settings.offload else items:
                yield self._encoder.key_text(item), self._encoder.cells(item)
            start = {"ExclusiveStartKey": found["LastEvaluatedKey"]} if "LastEvaluatedKey" in found else None

    def cells(self, row: TargetRow) -> dict[str, bytes]:
        return self._encoder.cells(row.payload.item)

    def describe(self, key: str) -> str:
        return key

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        self._client.close()

    def _key(self, row: TargetRow) -> Item:
        assert row.key
        return self._keys.key(row.key)

    def _in_parallel(self, work: Callable[[T], R], things: Iterable[T]) -> list[R]:
        """Leaves no request behind when one fails: it could land after a newer one."""
        futures = [self._pool.submit(work, thing) for thing in things]
        try:
            return [future.result() for future in futures]
        finally:
            for future in [future for future in futures if not future.cancel()]:
                future.exception()

    def _call(self, request: Callable[..., Any], expected: Sequence[str] = (), **arguments: Any) -> Any:
        """Makes one request, again while DynamoDB throttles or is down. Raises `_Refused` for the `expected` codes."""
        retries = RequestRetries(self._throttle)
        while True:
            try:
                return request(**arguments)
            except exceptions.ClientError as error:
                code = error.response["Error"].get("Code")
                if code in expected:
                    raise _Refused(code, error.response["Error"].get("Message", "")) from None
                if code not in _THROTTLED and error.response["ResponseMetadata"]["HTTPStatusCode"] < 500:
                    raise TableStopped(f"{error}.", "Check the target's settings and its AWS permissions.") from None
                retries.wait(f"{code}.")
            except (exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.ChecksumError) as error:
                retries.wait(f"{error}.")
            except exceptions.BotoCoreError as error:
                raise Unavailable(f"DynamoDB: {error}.", "Check the AWS credentials.") from None

    def _in_batches(
        self, rows: Sequence[TargetRow], request: Callable[[TargetRow], Any], send_alone: Callable[[TargetRow], None]
    ) -> None:
        def send(batch: Sequence[TargetRow]) -> None:
            self._throttle.admit(len(batch))
            left, retries = [request(row) for row in batch], RequestRetries(self._throttle)
            try:
                while True:
                    answer = self._call(self._client.batch_write_item, _BAD_ITEM, RequestItems={self._table: left})
                    sent, left = len(left), answer.get("UnprocessedItems", {}).get(self._table)
                    if not left:
                        return
                    if len(left) < sent:
                        retries.progressed()
                    retries.wait("it left items unprocessed.")
            except _Refused:  # One bad item fails the batch, and the answer does not say which.
                for row in batch:
                    send_alone(row)

        self._in_parallel(send, list(_batches(rows, request, self._throttle.rows_at_once(_BATCH_ITEMS))))

    def _put_one(self, row: TargetRow) -> None:
        condition = {}
        if row.is_new and not self._overwrite:
            names = {"#key": self._partition_attribute}
            condition = {"ConditionExpression": "attribute_not_exists(#key)", "ExpressionAttributeNames": names}
        self._write_one(row, self._client.put_item, Item=row.payload.item, **condition)
        if row.kept:  # It may be this very item, from a request whose answer was lost.
            found = self._call(self._client.get_item, TableName=self._table, Key=self._key(row), ConsistentRead=True)
            row.kept = self._encoder.cells(found.get("Item", {})) != self.cells(row)

    def _delete_one(self, row: TargetRow) -> None:
        self._write_one(row, self._client.delete_item, Key=self._key(row))

    def _write_one(self, row: TargetRow, request: Callable[..., Any], **arguments: Any) -> None:
        self._throttle.admit(1)
        try:
            self._call(request, (*_BAD_ITEM, "ConditionalCheckFailedException"), TableName=self._table, **arguments)
        except _Refused as refusal:
            code, message = refusal.args
            if code in _BAD_ITEM:
                row.error = f"DynamoDB refused the item: {message[:300]}"
            else:
                row.kept = True

    def _expired(self, item: Item) -> bool:
        """DynamoDB goes on showing an item for days after it expires."""
        expiry = item.get(self._settings.ttl.attribute, {}).get("N") if self._settings.ttl else None
        return expiry is not None and float(expiry) <= time.time()

    def _upload(self, row: TargetRow) -> None:
        bucket, _ = self._encoder.offload_folder(row.key or "")
        for key, body in row.payload.objects.items():
            self._call(self._s3.put_object, Bucket=bucket, Key=key, Body=body)

    def _list_objects(self, key: str) -> tuple[str, list[str]]:
        bucket, prefix = self._keys.offload_folder(key)
        listing = self._call(self._s3.list_objects_v2, Bucket=bucket, Prefix=prefix)
        return bucket, [found["Key"] for found in listing.get("Contents", [])]

    def _delete_unused_objects(self, row: TargetRow) -> None:
        """Removes the offloaded values that the row no longer has."""
        bucket, keys = self._list_objects(row.key or "")
        for key in keys:
            if not row.payload or key not in row.payload.objects:
                self._call(self._s3.delete_object, Bucket=bucket, Key=key)

    def _without_lost_values(self, item: Item) -> Item:
        """The item without the attributes whose offloaded value is lost."""
        links = {name: value["M"]["s3"].get("S", "") for name, value in item.items() if "s3" in value.get("M", ())}
        if not links:
            return item
        key = self._encoder.key_text(item)
        bucket, keys = self._list_objects(key)
        folder, stored = (
            "s3://{}/{}".format(*self._encoder.offload_folder(key)),
            {f"s3://{bucket}/{key}" for key in keys},
        )
        lost = {name for name, link in links.items() if link.startswith(folder) and link not in stored}
        return {name: value for name, value in item.items() if name not in lost}

    def _describe(self) -> Any:
        try:
            answer = self._call(self._client.describe_table, ["ResourceNotFoundException"], TableName=self._table)
        except _Refused:
            return None
        return answer["Table"]

    def _create(self, parts: list[KeyPart]) -> bool:
        """False if another process made the table first."""
        roles = zip(parts, ("HASH", "RANGE"), strict=False)
        try:
            self._call(
                self._client.create_table,
                ["ResourceInUseException"],
                TableName=self._table,
                KeySchema=[{"AttributeName": part.attribute, "KeyType": role} for part, role in roles],
                AttributeDefinitions=[{"AttributeName": part.attribute, "AttributeType": part.type} for part in parts],
                BillingMode="PAY_PER_REQUEST",
            )
        except _Refused:
            return False
        return True

    def _stored_parts(self, table: Any, parts: list[KeyPart], layout: TargetLayout) -> list[KeyPart]:
        """The key parts with the types that the table has for them."""
        types = _key_types(table)
        names = list(types)
        fits = names == [part.attribute for part in parts] and all(
            types[part.attribute] in (part.type, "S")
            or (types[part.attribute] == "N" and len(part.columns) == 1 and layout.is_numeric_text(part.columns[0]))
            for part in parts
        )
        if not fits:
            raise TableStopped(
                f"The DynamoDB table {self._table} has the key {', '.join(f'{n} ({types[n]})' for n in names)},"
                f" and the rows have {', '.join(f'{part.attribute} ({part.type})' for part in parts)}.",
                "Set the target's keys and their attribute names to fit, or use a new table.",
            )
        return [replace(part, type=types[part.attribute]) for part in parts]

    def _enable_ttl(self, attribute: str) -> None:
        current = self._call(self._client.describe_time_to_live, TableName=self._table)["TimeToLiveDescription"]
        if current["TimeToLiveStatus"] not in ("ENABLED", "ENABLING"):
            wanted = {"Enabled": True, "AttributeName": attribute}
            self._call(self._client.update_time_to_live, TableName=self._table, TimeToLiveSpecification=wanted)
        elif current["AttributeName"] != attribute:
            raise TableStopped(
                f"The DynamoDB table {self._table} expires items by {current['AttributeName']!r}.",
                "Set `ttl.attribute` to that name.",
            )
