"""What one writes by hand with pymongoarrow: `arrow_peer.py URI DATABASE COLLECTION FILE`."""

import sys
from typing import Any

import pyarrow as pa
from pymongo import MongoClient
from pymongoarrow.api import find_arrow_all

if __name__ == "__main__":
    uri, database, collection, path = sys.argv[1:]
    table = find_arrow_all(MongoClient[Any](uri)[database][collection], {})
    if path.endswith(".parquet"):
        import pyarrow.parquet as pq

        pq.write_table(table, path, compression="snappy")
    else:
        with pa.ipc.new_file(path, table.schema) as writer:
            writer.write_table(table)
