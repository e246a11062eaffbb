"""Seeded writes to the collections `orders` and `accounts`."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from bson import Binary, DatetimeMS, Decimal128, Int64, ObjectId
from pymongo import DeleteOne, InsertOne, ReplaceOne, UpdateOne
from pymongo.errors import ConnectionFailure, WriteConcernError

from tests.mongodb.captured.samples import VALUES
from tests.support.rig import eventually

# pymongo reads the deprecated types as others, so it could not judge them.
SAMPLES = [value for kind, values in VALUES.items() if kind != "deprecated" for value in values]
ID_TYPES = (
    int,
    str,
    lambda number: ObjectId(f"{number:024x}"),
    lambda number: f"{number:024x}",
    lambda number: Binary(number.to_bytes(16), 4),
    DatetimeMS,
    lambda number: Int64(2**53 + number),
    lambda number: number + 0.5,
    lambda number: Decimal128(f"{number}.10"),
    lambda number: {"region": "eu", "number": Int64(number)},
)


class Workload:
    def __init__(self, database, seed):
        self.database, self.random = database, random.Random(seed)
        self.steps = 0
        self._writer = None

    def fill(self):
        for _ in range(60):
            self.database.orders.bulk_write(self._replace(self._id()))
        self.database.accounts.insert_many({"_id": f"account {number}", "balance": 0} for number in range(10))

    @contextmanager
    def running(self):
        stop = threading.Event()
        with ThreadPoolExecutor(1) as thread:
            self._writer = thread.submit(self._write, stop)
            try:
                yield
            finally:
                stop.set()
        self._writer.result()

    def wait_for(self, steps):
        """A writer that has failed ends the wait, and `running` raises its error."""
        goal = self.steps + steps
        eventually(lambda: self.steps >= goal or self._writer.done(), "more writes")

    def _write(self, stop):
        while not stop.wait(0.03):
            self.steps += 1
            # Whether or not a write outlives an election, the collection says what is right.
            with suppress(ConnectionFailure, WriteConcernError):
                if self.random.random() < 0.25:
                    self._transaction()
                else:
                    self.database.orders.bulk_write(self._changes(self._id()))

    def _transaction(self):
        """Changes a few documents several times each, all at one cluster time."""
        ids = [self._id(), self._id()]
        changes = [change for _ in range(4) for change in self._changes(self.random.choice(ids))]
        payer, payee = (f"account {self.steps // 20 + self.random.randrange(10)}" for _ in range(2))
        transfer = [
            UpdateOne({"_id": account}, {"$inc": {"balance": amount}}, upsert=True)
            for account, amount in ((payer, -self.steps), (payee, self.steps))
        ]
        if self.random.random() < 0.2:
            transfer.append(DeleteOne({"_id": payer}))
        aborts = self.random.random() < 0.15

        def write(session):
            self.database.orders.bulk_write(changes, session=session)
            self.database.accounts.bulk_write(transfer, session=session)
            if aborts:
                session.abort_transaction()

        with self.database.client.start_session() as session:
            session.with_transaction(write)

    def _id(self):
        # The range of ids moves on, so that a change lost at any time is still missed at the end.
        return self.random.choice(ID_TYPES)(self.steps // 25 + self.random.randrange(4))

    def _changes(self, id_):
        key = {"_id": id_}
        value = self.random.choice(SAMPLES)
        return self.random.choice(
            [
                self._replace(id_),
                [UpdateOne(key, {"$set": {"value": value, "customer.step": self.steps}}, upsert=True)],
                [UpdateOne(key, {"$inc": {"visits": Int64(1)}}, upsert=True)] * 5,
                [UpdateOne(key, {"$unset": {"value": "", "customer.email": ""}})],
                [UpdateOne(key, {"$push": {"tags": {"$each": [self.steps, "new"], "$slice": -3}}}, upsert=True)],
                [UpdateOne(key, {"$pop": {"tags": 1}})],
                [DeleteOne(key)],
                [UpdateOne(key, {"$set": {"leaving": True}}), DeleteOne(key)],
                [DeleteOne(key), InsertOne(key | {"again": self.steps})],
            ]
        )

    def _replace(self, id_):
        document = {"step": self.steps, "value": self.random.choice(SAMPLES), "customer": {"email": "a@example.com"}}
        return [ReplaceOne({"_id": id_}, document, upsert=True)]
