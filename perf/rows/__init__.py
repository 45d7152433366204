"""The rows of the comparison, in the order in which they run and are shown."""

from rows import (
    cluster,
    latency,
    reading,
    scale,
    schemas,
    services,
    throughput,
    tools,
    transactions,
    watched,
)
from rows.row import Row

ROWS: dict[str, Row] = {
    "footprint": scale.FOOTPRINT,
    "small": throughput.SMALL,
    "ping": latency.PING,
    "keyed": throughput.KEYED,
    "steady": latency.STEADY,
    "bulk": throughput.BULK,
    "read": reading.READ,
    "native": throughput.NATIVE_ROW,
    "backlog": reading.BACKLOG,
    "retention": latency.RETENTION,
    "wide": scale.WIDE,
    "shards": scale.SHARDS,
    "replicated": cluster.REPLICATED,
    "wide-cluster": cluster.WIDE,
    "failover": cluster.FAILOVER_ROW,
    "rolling": cluster.ROLLING,
    "sweep": latency.SWEEP,
    "commits": services.COMMITS,
    "transactions": transactions.TRANSACTIONS,
    "committed": transactions.COMMITTED_READS,
    "settle": services.SETTLE,
    "compaction": services.COMPACTION,
    "schemas": schemas.LOOK_UPS,
    "tools": tools.TOOLS,
    "watched": watched.ROW,
    "tls": throughput.TLS,
}
