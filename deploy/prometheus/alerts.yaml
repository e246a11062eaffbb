# Every process with --listen reports the same facts of the lake, so the rules take their maximum.
groups:
  - name: lakefeed
    rules:
      - alert: LakefeedMonitorSilent
        expr: >-
          time() - max by (namespace) (lakefeed_last_monitor_timestamp_seconds) > 900
          or absent(lakefeed_last_monitor_timestamp_seconds)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "The monitor does not run, so nothing is checked. Start `lakefeed monitor`, or read its log."
      - alert: LakefeedKafkaDown
        expr: max by (namespace) (lakefeed_kafka_up) == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Kafka does not answer. Check the brokers, and `lakefeed check`."
      - alert: LakefeedTableStopped
        expr: max by (namespace, table) (lakefeed_table_state{state=~"stopped|unreadable"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.table }} has stopped. `lakefeed status` gives the cause and the fix."
      - alert: LakefeedRowsLost
        expr: max by (namespace, table) (lakefeed_findings{kind="lost"}) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.table }} has lost rows. Run `lakefeed verify --repair --table {{ $labels.table }}`."
      - alert: LakefeedIngestBehind
        expr: max by (namespace, table) (lakefeed_behind_seconds) > 1800
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Changes of {{ $labels.table }} have waited in Kafka for over 30 minutes. Check ingest, or add replicas."
      - alert: LakefeedLiveTableBehind
        expr: max by (namespace, table) (lakefeed_live_lag_seconds) > 1800
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The live table of {{ $labels.table }} is over 30 minutes behind raw. `lakefeed status` says why."
      - alert: LakefeedHealingStuck
        expr: max by (namespace, table) (lakefeed_heal_stuck) == 1
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.table }} is not healing by itself. `lakefeed status` gives the cause and the fix."
      - alert: LakefeedFindingOpen
        expr: max by (namespace, table, kind) (lakefeed_findings{kind=~"late|failed"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.table }} has a finding of kind {{ $labels.kind }}. `lakefeed status` gives the cause and the fix."
      - alert: LakefeedDeadLetters
        expr: max by (namespace, table) (lakefeed_dead_letters) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.table }} has dead letters, which hold back its nightly merge. See `lakefeed dlq list`."
      - alert: LakefeedMergeStale
        expr: time() - max by (namespace, table) (lakefeed_last_merge_timestamp_seconds) > 50 * 3600
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.table }} has missed two nightly merges. `lakefeed status` says what it waits for."
      - alert: LakefeedVerifyOverdue
        expr: time() > max by (namespace, table) (lakefeed_verify_overdue_timestamp_seconds)
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.table }} has gone two periods of `monitor.verify` without a comparison with its source. See `lakefeed status`."
      - alert: LakefeedCompactionStale
        expr: time() - max by (namespace, table) (lakefeed_last_compact_timestamp_seconds) > 3 * 3600
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.table }} has not been compacted for 3 hours. Run `lakefeed compact`."
      - alert: LakefeedTargetFailing
        expr: max by (namespace, table, target) (lakefeed_target_failed) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.table }} is not reaching {{ $labels.target }}. Read the log of `lakefeed replicate`."
      - alert: LakefeedTargetBehind
        expr: >-
          time() - max by (namespace, table, target) (lakefeed_target_caught_up_timestamp_seconds) > 3600
          and max by (namespace, table, target) (lakefeed_target_behind) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.target }} has been behind {{ $labels.table }} for an hour. Check that `lakefeed replicate` runs."
