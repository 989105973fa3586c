# Alert rules for Prometheus. Name this file under rule_files, and adjust the
# thresholds to your traffic. docs/metrics.md describes the metrics.
groups:
  - name: silo
    rules:
      - alert: SiloGroupIsBehind
        expr: silo_group_lag_seconds > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} is {{ $value | humanizeDuration }} behind on {{ $labels.topic }}."
          runbook_url: https://github.com/silo/silo/blob/main/docs/operations.md#lag

      - alert: SiloNewDeadLetters
        expr: silo_group_dead_letters > min_over_time(silo_group_dead_letters[15m])
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} has given up on messages, and has {{ $value }} dead letters."
          runbook_url: https://github.com/silo/silo/blob/main/docs/operations.md#a-poison-message

      # Keep this below diskSpaceCleanForciblyRatio and diskSpaceWarningLevelRatio.
      - alert: SiloDiskIsFilling
        expr: silo_store_disk_used_bytes / (silo_store_disk_used_bytes + silo_store_disk_free_bytes) > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.instance }} is {{ $value | humanizePercentage }} full."
          runbook_url: https://github.com/silo/silo/blob/main/docs/operations.md#a-full-disk

      - alert: SiloExpiresMessagesEarly
        expr: increase(silo_store_forced_bytes_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} deletes messages before their time, consumed or not, because its disk is full."
          runbook_url: https://github.com/silo/silo/blob/main/docs/operations.md#a-full-disk

      - alert: SiloRefusesWrites
        expr: silo_store_writable == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} takes no messages. Its /healthz says why."
          runbook_url: https://github.com/silo/silo/blob/main/docs/operations.md#a-full-disk

      - alert: SiloIsDown
        expr: up == 0 and on (job, instance) max_over_time(silo_store_writable[1d])
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
          runbook_url: https://github.com/silo/silo/blob/main/docs/operations.md

      - alert: SiloCannotDeliver
        expr: increase(silo_store_undeliverable_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} could not read a delayed, timed or leased message when its turn came. Its log says why."
          runbook_url: https://github.com/silo/silo/blob/main/docs/rescue.md

      - alert: SiloTimersAreLate
        expr: silo_store_timer_lag_seconds > 10
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The timers of {{ $labels.instance }} are {{ $value | humanizeDuration }} late."
          runbook_url: https://github.com/silo/silo/blob/main/docs/timers.md

      - alert: SiloReplicaDoesNotFollow
        expr: silo_replica_following == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The replica {{ $labels.instance }} is not copying its master."
          runbook_url: https://github.com/silo/silo/blob/main/docs/replication.md

      - alert: SiloReplicaIsBehind
        expr: silo_master_replica_lag_bytes > 256 * 1024 * 1024
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The replica {{ $labels.replica }} lacks {{ $value | humanize1024 }}B of the log of {{ $labels.instance }}."
          runbook_url: https://github.com/silo/silo/blob/main/docs/replication.md

      - alert: SiloMasterHasLostAReplica
        expr: silo_master_replicas < floor(quantile_over_time(0.5, silo_master_replicas[1d]))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has {{ $value }} replicas, which is fewer than usual."
          runbook_url: https://github.com/silo/silo/blob/main/docs/replication.md

      # These three are for brokers in controller mode. An election takes a few seconds.
      - alert: SiloGroupHasNoMaster
        expr: silo_master_id == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} knows of no master in its group, which then takes no sends."
          runbook_url: https://github.com/silo/silo/blob/main/docs/admin.md#failover

      - alert: SiloMasterIsAlone
        expr: silo_in_sync_replicas == 1 and silo_is_master == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The in-sync set of {{ $labels.instance }} is the master alone, so no other broker can take over."
          runbook_url: https://github.com/silo/silo/blob/main/docs/admin.md#failover

      - alert: SiloControllerIsNotReached
        expr: silo_controller_reached == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} reaches no controller that leads, and takes no part in a failover."
          runbook_url: https://github.com/silo/silo/blob/main/docs/admin.md#failover

      # Keep this above the backup's --interval.
      - alert: SiloBackupIsBehind
        expr: silo_backup_lag_seconds > 300
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The backup {{ $labels.instance }} is {{ $value | humanizeDuration }} behind its store. Its log says why."
          runbook_url: https://github.com/silo/silo/blob/main/docs/metrics.md#a-backup

      # The log may be up to date while the topics and offsets can't be copied.
      - alert: SiloBackupFails
        expr: increase(silo_backup_failures_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The backup {{ $labels.instance }} keeps failing. Its log says why."
          runbook_url: https://github.com/silo/silo/blob/main/docs/metrics.md#a-backup

      - alert: SiloBackupIsDown
        expr: up == 0 and on (job, instance) max_over_time(silo_backup_generation[1d])
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The backup {{ $labels.instance }} does not answer."
          runbook_url: https://github.com/silo/silo/blob/main/docs/metrics.md#a-backup

      # increase() would miss a gap that was found before the first scrape.
      - alert: SiloBackupHasAGap
        expr: silo_backup_gaps_total > 0
        labels: {severity: warning}
        annotations:
          summary: "A part of the log expired before the backup {{ $labels.instance }} had copied it."
          runbook_url: https://github.com/silo/silo/blob/main/docs/metrics.md#a-backup
