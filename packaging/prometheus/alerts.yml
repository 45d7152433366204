# Example alerts for Leat. They expect the brokers of one cluster to be scraped as the job "leat".
# Change the thresholds of latency, load and lag to suit your own traffic.
groups:
  - name: leat
    rules:
      - alert: LeatBrokerDown
        expr: up{job="leat"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer. See its log, and /readyz."

      - alert: LeatBrokerNotReady
        expr: leat_ready == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} knows no controller. Start the brokers that are down."

      - alert: LeatPartitionsOffline
        # A broker that is cut off sees no leaders, so the best view counts.
        expr: min by (job, kind) (leat_partitions_offline) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} {{ $labels.kind }} partitions have no leader. See leat cluster status."

      - alert: LeatPartitionsUnderReplicated
        expr: sum by (job) (leat_partitions_under_replicated) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} partitions have a replica out of sync. See leat cluster status."

      - alert: LeatPartitionsUnderMinInSync
        expr: sum by (job) (leat_partitions_under_min_in_sync) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions refuse acks=all. Start the brokers that are down."

      - alert: LeatReplicasDamaged
        expr: leat_replicas_damaged > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has damage that it cannot repair. Its log names the file."

      - alert: LeatScrubFoundDamage
        expr: increase(leat_scrub_damaged_segments_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The scrub on {{ $labels.instance }} found damage. Check its disk."

      - alert: LeatDiskFull
        expr: max without (shard) (leat_disk_full) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses writes. Free some space, or shorten a retention."

      - alert: LeatDiskFilling
        expr: >
          leat_disk_free_bytes / leat_disk_size_bytes < 0.1
          or (leat_disk_free_bytes / leat_disk_size_bytes < 0.4
              and predict_linear(leat_disk_free_bytes[1h], 4 * 3600) < 0)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.instance }} is nearly full, or will be within four hours."

      - alert: LeatWritesSlow
        expr: histogram_quantile(0.99, rate(leat_write_stage_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Writes on {{ $labels.instance }} are slow in the {{ $labels.stage }} stage."

      - alert: LeatShardBusy
        expr: rate(leat_shard_busy_seconds_total[5m]) > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Shard {{ $labels.shard }} of {{ $labels.instance }} has no CPU to spare."

      - alert: LeatMemorySpent
        expr: avg_over_time(leat_memory_waiting[5m]) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Work on {{ $labels.instance }} waits for the {{ $labels.part }} part of --memory."

      - alert: LeatGroupLagging
        # The broker that reports a group changes with its coordinator.
        expr: max by (job, group, topic) (leat_group_lag_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} is over five minutes behind in {{ $labels.topic }}."

      - alert: LeatCertificateExpiring
        expr: leat_certificate_expiry_time_seconds - time() < 14 * 86400
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.instance }} expires within two weeks. Renew it."
