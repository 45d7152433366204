//! Every metric: its name, kind, labels and meaning. `docs/monitoring.md` lists the same.

use super::{Kind, Metric};

#[derive(Debug)]
pub struct Description {
    pub name: &'static str,
    pub kind: Kind,
    pub labels: &'static [&'static str],
    pub help: &'static str,
}

macro_rules! metrics {
    ($($id:ident: $kind:ident $name:literal [$($label:ident),*] $help:literal;)*) => {
        $(pub const $id: Metric<{ <[&str]>::len(&[$(stringify!($label)),*]) }> = Metric { name: $name };)*

        pub const ALL: &[Description] = &[$(Description {
            name: $name,
            kind: Kind::$kind,
            labels: &[$(stringify!($label)),*],
            help: $help,
        }),*];
    };
}

metrics! {
    PRODUCED_RECORDS: Counter "leat_produced_records_total" [topic]
        "Records that this broker has appended as a leader, repeats excluded";
    PRODUCED_BYTES: Counter "leat_produced_bytes_total" [topic]
        "Their batches' bytes, as compressed";
    FETCHED_RECORDS: Counter "leat_fetched_records_total" [topic]
        "Offsets that consumers have been sent";
    FETCHED_BYTES: Counter "leat_fetched_bytes_total" [topic]
        "Bytes of batches that consumers have been sent";
    REFUSED_BATCHES: Counter "leat_refused_batches_total" [error]
        "Produced batches that were answered with an error";
    BATCH_BYTES: Sizes "leat_batch_bytes" []
        "The size of appended batches";
    BATCH_RECORDS: Sizes "leat_batch_records" []
        "The records in appended batches";

    PRODUCE_SECONDS: Times "leat_produce_seconds" []
        "From a produce request's being checked until all its batches have their answers";
    STAGE_SECONDS: Times "leat_write_stage_seconds" [stage]
        "The time that a leader's writes spend in each stage";
    JOURNAL_SECONDS: Times "leat_journal_commit_seconds" []
        "The time of one durable write to the journal, on leaders and followers";
    JOURNAL_BYTES: Sizes "leat_journal_commit_bytes" []
        "The size of those writes";

    SHARD_BUSY_SECONDS: Counter "leat_shard_busy_seconds_total" [shard]
        "A shard's CPU time, less what it spent polling for work";
    SHARD_CONNECTIONS: Gauge "leat_shard_connections" [shard]
        "Open connections of clients";
    SHARD_REPLICAS: Gauge "leat_shard_replicas" [shard]
        "Replicas of partitions that a shard holds";
    MEMORY_USED: Gauge "leat_memory_used_bytes" [shard, part]
        "What is in use of each part of the memory budget";
    MEMORY_LIMIT: Gauge "leat_memory_limit_bytes" [shard, part]
        "The size of each part";
    MEMORY_WAITING: Gauge "leat_memory_waiting" [shard, part]
        "1 while work waits for room in a part";
    CACHE_READS: Counter "leat_cache_reads_total" [result]
        "Reads of a partition that memory served (hit), or that waited for the disk (miss)";
    COLD_READ_BYTES: Counter "leat_cold_read_bytes_total" []
        "Bytes of batches read from the disk into the cache";

    DISK_SIZE: Gauge "leat_disk_size_bytes" []
        "The size of the data directory's file system";
    DISK_FREE: Gauge "leat_disk_free_bytes" []
        "The room on it that the broker may use";
    DISK_FULL: Gauge "leat_disk_full" [shard]
        "1 while a shard has no room to promise to a write";
    SCRUBBED_BYTES: Counter "leat_scrubbed_bytes_total" []
        "Bytes of segments that the background scrub has checked";
    SCRUB_DAMAGE: Counter "leat_scrub_damaged_segments_total" []
        "Segments in which it has found damage";
    TOPIC_SIZE: Gauge "leat_topic_size_bytes" [topic]
        "The size of this broker's segments, which journalled batches reach within a minute";

    INFO: Gauge "leat_broker_info" [node, version]
        "Always 1";
    CERTIFICATE_EXPIRY: Gauge "leat_certificate_expiry_time_seconds" []
        "When the certificate in use expires, in seconds since 1970; infinite without TLS";
    READY: Gauge "leat_ready" []
        "1 while /readyz answers 200";
    BROKERS: Gauge "leat_brokers" [state]
        "The cluster's brokers that are up and down, as this one sees them";
    LED: Gauge "leat_partitions_led" [kind]
        "Partitions that this broker leads";
    UNDER_REPLICATED: Gauge "leat_partitions_under_replicated" [kind]
        "Those of them with a replica out of sync";
    UNDER_MIN_IN_SYNC: Gauge "leat_partitions_under_min_in_sync" []
        "Those of them that refuse acks=all, for want of min.insync.replicas";
    OFFLINE: Gauge "leat_partitions_offline" [kind]
        "Partitions of the whole cluster for which this broker knows no leader";
    DAMAGED: Gauge "leat_replicas_damaged" []
        "Replicas of partitions here that damage has taken out of service";

    GROUP_MEMBERS: Gauge "leat_group_members" [group]
        "The members of each group that this broker coordinates";
    LAG_RECORDS: Gauge "leat_group_lag_records" [group, topic]
        "Offsets between a group's commits and the ends of the partitions, summed";
    LAG_SECONDS: Gauge "leat_group_lag_seconds" [group, topic]
        "The age of the oldest batch that a group has not committed";
    LAG_UNKNOWN: Gauge "leat_group_lag_unknown_partitions" []
        "Committed offsets left out of the lag, since their partitions' leaders did not answer";

    RESIDENT_BYTES: Gauge "process_resident_memory_bytes" []
        "The memory that the process occupies";
    START_TIME: Gauge "process_start_time_seconds" []
        "When the broker started, in seconds since 1970";
}
