# scripts/promtool test rules packaging/prometheus/alerts-test.yml
rule_files: [alerts.yml]
tests:
  - name: a broker that stays down, and not one that restarts
    interval: 1m
    input_series:
      - {series: 'up{job="leat", instance="a"}', values: 1 0x30}
      - {series: 'up{job="leat", instance="b"}', values: 1x19 0 1x10}
    alert_rule_test:
      - {eval_time: 0m, alertname: LeatBrokerDown}
      - eval_time: 20m
        alertname: LeatBrokerDown
        exp_alerts:
          - exp_labels: {job: leat, severity: critical, instance: a}
            exp_annotations:
              summary: a does not answer. See its log, and /readyz.

  - name: a broker without a controller
    interval: 1m
    input_series:
      - {series: 'leat_ready{job="leat", instance="a"}', values: 0x30}
      - {series: 'leat_ready{job="leat", instance="b"}', values: 1x30}
    alert_rule_test:
      - {eval_time: 0m, alertname: LeatBrokerNotReady}
      - eval_time: 20m
        alertname: LeatBrokerNotReady
        exp_alerts:
          - exp_labels: {job: leat, severity: critical, instance: a}
            exp_annotations:
              summary: a knows no controller. Start the brokers that are down.

  - name: partitions that no broker knows a leader for, and not those that one is cut off from
    interval: 1m
    input_series:
      - {series: 'leat_partitions_offline{job="leat", instance="a", kind="topic"}', values: 9x30}
      - {series: 'leat_partitions_offline{job="leat", instance="b", kind="topic"}', values: 2x30}
      - {series: 'leat_partitions_offline{job="leat", instance="a", kind="internal"}', values: 5x30}
      - {series: 'leat_partitions_offline{job="leat", instance="b", kind="internal"}', values: 0x30}
    alert_rule_test:
      - {eval_time: 0m, alertname: LeatPartitionsOffline}
      - eval_time: 20m
        alertname: LeatPartitionsOffline
        exp_alerts:
          - exp_labels: {job: leat, severity: critical, kind: topic}
            exp_annotations:
              summary: 2 topic partitions have no leader. See leat cluster status.

  - name: replicas out of sync, summed over their leaders
    interval: 1m
    input_series:
      - {series: 'leat_partitions_under_replicated{job="leat", instance="a", kind="topic"}', values: 3x30}
      - {series: 'leat_partitions_under_replicated{job="leat", instance="b", kind="topic"}', values: 4x30}
    alert_rule_test:
      - {eval_time: 0m, alertname: LeatPartitionsUnderReplicated}
      - eval_time: 20m
        alertname: LeatPartitionsUnderReplicated
        exp_alerts:
          - exp_labels: {job: leat, severity: warning}
            exp_annotations:
              summary: 7 partitions have a replica out of sync. See leat cluster status.

  - name: too few replicas for acks=all
    interval: 1m
    input_series:
      - {series: 'leat_partitions_under_min_in_sync{job="leat", instance="a"}', values: 3x30}
      - {series: 'leat_partitions_under_min_in_sync{job="leat", instance="b"}', values: 0x30}
    alert_rule_test:
      - {eval_time: 0m, alertname: LeatPartitionsUnderMinInSync}
      - eval_time: 20m
        alertname: LeatPartitionsUnderMinInSync
        exp_alerts:
          - exp_labels: {job: leat, severity: critical}
            exp_annotations:
              summary: 3 partitions refuse acks=all. Start the brokers that are down.

  - name: damage that lasts, and not damage that is being repaired
    interval: 1m
    input_series:
      - {series: 'leat_replicas_damaged{job="leat", instance="a"}', values: 1x30}
      - {series: 'leat_replicas_damaged{job="leat", instance="b"}', values: 0x17 1x3 0x9}
    alert_rule_test:
      - {eval_time: 0m, alertname: LeatReplicasDamaged}
      - eval_time: 20m
        alertname: LeatReplicasDamaged
        exp_alerts:
          - exp_labels: {job: leat, severity: critical, instance: a}
            exp_annotations:
              summary: a has damage that it cannot repair. Its log names the file.

  - name: new damage, and not old
    interval: 1m
    input_series:
      - {series: 'leat_scrub_damaged_segments_total{job="leat", instance="a"}', values: 0x10 1x20}
      - {series: 'leat_scrub_damaged_segments_total{job="leat", instance="b"}', values: 4x30}
    alert_rule_test:
      - {eval_time: 0m, alertname: LeatScrubFoundDamage}
      - eval_time: 20m
        alertname: LeatScrubFoundDamage
        exp_alerts:
          - exp_labels: {job: leat, severity: warning, instance: a}
            exp_annotations:
              summary: The scrub on a found damage. Check its disk.

  - name: a full disk, once for all its shards
    interval: 1m
    input_series:
      - {series: 'leat_disk_full{job="leat", instance="a", shard="0"}', values: 1x30}
      - {series: 'leat_disk_full{job="leat", instance="a", shard="1"}', values: 1x30}
      - {series: 'leat_disk_full{job="leat", instance="b", shard="0"}', values: 0x30}
    alert_rule_test:
      - {eval_time: 0m, alertname: LeatDiskFull}
      - eval_time: 20m
        alertname: LeatDiskFull
        exp_alerts:
          - exp_labels: {job: leat, severity: critical, instance: a}
            exp_annotations:
              summary: a refuses writes. Free some space, or shorten a retention.

  - name: a disk that is filling, and not one that retention holds level
    interval: 1m
    input_series:
      - {series: 'leat_disk_size_bytes{job="leat", instance="a"}', values: 1000x30}
      - {series: 'leat_disk_free_bytes{job="leat", instance="a"}', values: 350-3x30}
      - {series: 'leat_disk_size_bytes{job="leat", instance="b"}', values: 1000x30}
      - {series: 'leat_disk_free_bytes{job="leat", instance="b"}', values: 200x30}
    alert_rule_test:
      - {eval_time: 0m, alertname: LeatDiskFilling}
      - eval_time: 20m
        alertname: LeatDiskFilling
        exp_alerts:
          - exp_labels: {job: leat, severity: warning, instance: a}
            exp_annotations:
              summary: The disk of a is nearly full, or will be within four hours.

  - name: the stage that is slow
    interval: 1m
    input_series:
      - {series: 'leat_write_stage_seconds_bucket{job="leat", instance="a", stage="disk", le="0.001024"}', values: 0+90x30}
      - {series: 'leat_write_stage_seconds_bucket{job="leat", instance="a", stage="disk", le="0.524288"}', values: 0+100x30}
      - {series: 'leat_write_stage_seconds_bucket{job="leat", instance="a", stage="disk", le="+Inf"}', values: 0+100x30}
      - {series: 'leat_write_stage_seconds_bucket{job="leat", instance="a", stage="queue", le="0.001024"}', values: 0+100x30}
      - {series: 'leat_write_stage_seconds_bucket{job="leat", instance="a", stage="queue", le="+Inf"}', values: 0+100x30}
    alert_rule_test:
      - {eval_time: 0m, alertname: LeatWritesSlow}
      - eval_time: 20m
        alertname: LeatWritesSlow
        exp_alerts:
          - exp_labels: {job: leat, severity: warning, instance: a, stage: disk}
            exp_annotations:
              summary: Writes on a are slow in the disk stage.

  - name: the shard that is busy
    interval: 1m
    input_series:
      - {series: 'leat_shard_busy_seconds_total{job="leat", instance="a", shard="0"}', values: 0+30x30}
      - {series: 'leat_shard_busy_seconds_total{job="leat", instance="a", shard="1"}', values: 0+58x30}
    alert_rule_test:
      - {eval_time: 0m, alertname: LeatShardBusy}
      - eval_time: 20m
        alertname: LeatShardBusy
        exp_alerts:
          - exp_labels: {job: leat, severity: warning, instance: a, shard: "1"}
            exp_annotations:
              summary: Shard 1 of a has no CPU to spare.

  - name: memory that is always short, and not a burst
    interval: 1m
    input_series:
      - {series: 'leat_memory_waiting{job="leat", instance="a", part="journal"}', values: 1x30}
      - {series: 'leat_memory_waiting{job="leat", instance="a", part="replies"}', values: 0x18 1 1 0x9}
    alert_rule_test:
      - {eval_time: 0m, alertname: LeatMemorySpent}
      - eval_time: 20m
        alertname: LeatMemorySpent
        exp_alerts:
          - exp_labels: {job: leat, severity: warning, instance: a, part: journal}
            exp_annotations:
              summary: Work on a waits for the journal part of --memory.

  - name: a group that lags, through a change of coordinator
    interval: 1m
    input_series:
      - {series: 'leat_group_lag_seconds{job="leat", instance="a", group="slow", topic="t"}', values: 0+60x18 stale}
      - {series: 'leat_group_lag_seconds{job="leat", instance="b", group="slow", topic="t"}', values: _x19 1140+60x10}
      - {series: 'leat_group_lag_seconds{job="leat", instance="b", group="quick", topic="t"}', values: 2x30}
    alert_rule_test:
      - {eval_time: 0m, alertname: LeatGroupLagging}
      - eval_time: 20m
        alertname: LeatGroupLagging
        exp_alerts:
          - exp_labels: {job: leat, severity: warning, group: slow, topic: t}
            exp_annotations:
              summary: Group slow is over five minutes behind in t.

  - name: a certificate with ten days left, and not one with thirty or a broker without TLS
    interval: 1m
    input_series:
      - {series: 'leat_certificate_expiry_time_seconds{job="leat", instance="a"}', values: 864000x30}
      - {series: 'leat_certificate_expiry_time_seconds{job="leat", instance="b"}', values: 2592000x30}
      - {series: 'leat_certificate_expiry_time_seconds{job="leat", instance="c"}', values: Inf+0x30}
    alert_rule_test:
      - {eval_time: 0m, alertname: LeatCertificateExpiring}
      - eval_time: 20m
        alertname: LeatCertificateExpiring
        exp_alerts:
          - exp_labels: {job: leat, severity: warning, instance: a}
            exp_annotations:
              summary: The certificate of a expires within two weeks. Renew it.
