"""Usage that SQLite has committed but not yet added to its sums.

Calls by many keys touch as many pages of `usage`, and a commit writes each page whole. So their rows are appended to a
backlog, in the same transaction as their charges, and added later in the order of the pages: every few
seconds, and before `usage` is read, so that no budget or report misses them.
"""

import sqlite3

from gateway.store.database import Insert, Table
from gateway.store.schema import USAGE, USAGE_BACKLOG

_MOST_ADDED_DIRECTLY = 8
_ADD = USAGE.insert("SELECT * FROM usage_backlog WHERE true ORDER BY 1, 2, 3, 4, 5")


def table_for(step: Insert) -> Table:
    return USAGE_BACKLOG if step.table is USAGE and len(step.rows) > _MOST_ADDED_DIRECTLY else step.table


def has_rows(connection: sqlite3.Connection) -> bool:
    return bool(connection.execute("SELECT 1 FROM usage_backlog LIMIT 1").fetchall())


def add_to_usage(connection: sqlite3.Connection) -> None:
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        connection.execute(_ADD)
        connection.execute("DELETE FROM usage_backlog")
