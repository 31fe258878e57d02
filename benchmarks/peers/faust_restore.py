"""Stock Faust restoring a RocksDB table from its changelog. It prints one key's value and exits.

Usage: python -m benchmarks.peers.faust_restore BROKER APP STATE_DIR KEY
"""

import os
import sys

import faust


def main(broker: str, name: str, state_dir: str, key: str) -> None:
    app = faust.App(
        name,
        broker=f"kafka://{broker}",
        store="rocksdb://",
        datadir=state_dir,
        topic_partitions=1,
        web_enabled=False,
        worker_redirect_stdouts=False,
    )
    table = app.Table("accounts", key_type=bytes, value_type=bytes)

    @app.task
    async def restored() -> None:
        print("restored", table[key.encode()].decode(), flush=True)
        os._exit(0)

    faust.Worker(app, loglevel="warning", redirect_stdouts=False).execute_from_commandline()


if __name__ == "__main__":
    main(*sys.argv[1:])
