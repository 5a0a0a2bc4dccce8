"""The applications' own database: PostgreSQL if PGDATABASE is set, and otherwise SQLite."""

import os
import sqlite3
import threading
from typing import Any

from common import scratch


class Database:
    def __init__(self, table: str) -> None:
        self.lock = threading.Lock()
        self.connection: Any
        if "PGDATABASE" in os.environ:
            import psycopg

            self.connection, self.mark = psycopg.connect(), "%s"
            # Two instances that start together would both try to make the table.
            self.run("select pg_advisory_xact_lock(1)", commit=False)
        else:
            self.connection = sqlite3.connect(scratch("app.db"), 60, check_same_thread=False)
            self.mark = "?"
            self.run("pragma synchronous = off")
        self.run(f"create table if not exists {table}")

    def run(self, statement: str, *values: object, commit: bool = True) -> list[Any]:
        with self.lock:
            cursor = self.connection.execute(statement.replace("?", self.mark), values)
            rows = list(cursor.fetchall()) if cursor.description else []
            if commit:
                self.connection.commit()
            return rows
