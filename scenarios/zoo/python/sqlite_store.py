"""A checkpoint store in SQLite. It holds ownership too, so instances can share a hub."""

import sqlite3
import time
import uuid
from collections.abc import Iterable
from contextlib import closing
from typing import Any

from azure.eventhub import CheckpointStore

from common import scratch

Row = dict[str, Any]


def query(sql: str, values: Row | None = None) -> list[Row]:
    with closing(sqlite3.connect(scratch("positions.db"), timeout=30)) as database, database:
        database.row_factory = sqlite3.Row
        database.execute("pragma synchronous = off")
        return [dict(row) for row in database.execute(sql, values or {})]


class SqliteCheckpointStore(CheckpointStore):
    def __init__(self) -> None:
        query("""create table if not exists checkpoints
                 (partition_id text primary key, "offset" text, sequence_number integer)""")
        query("""create table if not exists owners
                 (partition_id text primary key, fully_qualified_namespace, eventhub_name,
                  consumer_group, owner_id, etag, last_modified_time)""")

    def list_checkpoints(self, *_: Any, **__: Any) -> list[Row]:
        return query("select * from checkpoints")

    def update_checkpoint(self, checkpoint: Row, **_: Any) -> None:
        sql = "replace into checkpoints values (:partition_id, :offset, :sequence_number)"
        query(sql, checkpoint)

    def list_ownership(self, *_: Any, **__: Any) -> list[Row]:
        return query("select * from owners")

    def claim_ownership(self, ownership_list: Iterable[Row], **_: Any) -> list[Row]:
        sql = """insert into owners values (:partition_id, :fully_qualified_namespace,
                     :eventhub_name, :consumer_group, :owner_id, :new_etag, :now)
                 on conflict do update
                     set owner_id = :owner_id, etag = :new_etag, last_modified_time = :now
                     where etag = :etag
                 returning *"""
        claimed = []
        for wanted in ownership_list:
            change = {"new_etag": uuid.uuid4().hex, "now": time.time()}
            claimed += query(sql, {"etag": None} | wanted | change)
        return claimed
