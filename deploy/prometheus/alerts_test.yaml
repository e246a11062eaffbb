# promtool test rules alerts_test.yaml. Each alert is quiet while all is well, fires, and clears.
rule_files: [alerts.yaml]
tests:
  - name: LakefeedKafkaDown
    interval: 1m
    input_series:
      - {series: 'lakefeed_kafka_up{pod="a"}', values: 1+0x29 0+0x29 1+0x10}
      - {series: 'lakefeed_kafka_up{pod="b"}', values: 1+0x29 0+0x29 1+0x10}
    promql_expr_test:
      - expr: count without (alertname, alertstate, severity) (ALERTS{alertname="LakefeedKafkaDown", alertstate="firing"})
        eval_time: 29m
        exp_samples: []
      - expr: count without (alertname, alertstate, severity) (ALERTS{alertname="LakefeedKafkaDown", alertstate="firing"})
        eval_time: 55m
        exp_samples: [{labels: '{}', value: 1}]
      - expr: count without (alertname, alertstate, severity) (ALERTS{alertname="LakefeedKafkaDown", alertstate="firing"})
        eval_time: 65m
        exp_samples: []
  - name: LakefeedTableStopped
    interval: 1m
    input_series:
      - {series: 'lakefeed_table_state{table="orders",state="stopped",pod="a"}', values: 0+0x29 1+0x29 0+0x10}
      - {series: 'lakefeed_table_state{table="orders",state="stopped",pod="b"}', values: 0+0x29 1+0x29 0+0x10}
    promql_expr_test:
      - expr: count without (alertname, alertstate, severity) (ALERTS{alertname="LakefeedTableStopped", alertstate="firing"})
        eval_time: 29m
        exp_samples: []
      - expr: count without (alertname, alertstate, severity) (ALERTS{alertname="LakefeedTableStopped", alertstate="firing"})
        eval_time: 55m
        exp_samples: [{labels: '{table="orders"}', value: 1}]
      - expr: count without (alertname, alertstate, severity) (ALERTS{alertname="LakefeedTableStopped", alertstate="firing"})
        eval_time: 65m
        exp_samples: []
  - name: LakefeedRowsLost
    interval: 1m
    input_series:
      - {series: 'lakefeed_findings{table="orders",kind="lost",pod="a"}', values: 0+0x29 2+0x29 0+0x10}
      - {series: 'lakefeed_findings{table="orders",kind="lost",pod="b"}', values: 0+0x29 2+0x29 0+0x10}
    promql_expr_test:
      - expr: count without (alertname, alertstate, severity) (ALERTS{alertname="LakefeedRowsLost", alertstate="firing"})
        eval_time: 29m
        exp_samples: []
      - expr: count without (alertname, alertstate, severity) (ALERTS{alertname="LakefeedRowsLost", alertstate="firing"})
        eval_time: 55m
        exp_samples: [{labels: '{table="orders"}', value: 1}]
      - expr: count without (alertname, alertstate, severity) (ALERTS{alertname="LakefeedRowsLost", alertstate="firing"})
        eval_time: 65m
        exp_samples: []
  - name: LakefeedIngestBehind
    interval: 1m
    input_series:
      - {series: 'lakefeed_behind_seconds{table="orders",pod="a"}', values: 300+0x29 2000+0x29 300+0x10}
      - {series: 'lakefeed_behind_seconds{table="orders",pod="b"}', values: 300+0x29 2000+0x29 300+0x10}
    promql_expr_test:
      - expr: count without (alertname, alertstate, severity) (ALERTS{alertname="LakefeedIngestBehind", alertstate="firing"})
        eval_time: 29m
        exp_samples: []
      - expr: count without (alertname, alertstate, severity) (ALERTS{alertname="LakefeedIngestBehind", alertstate="firing"})
        eval_time: 55m
        exp_samples: [{labels: '{table="orders"}', value: 1}]
      - expr: count without (alertname, alertstate, severity) (ALERTS{alertname="LakefeedIngestBehind", alertstate="firing"})
        eval_time: 65m
        exp_samples: []
  - name: LakefeedLiveTableBehind
    interval: 1m
    input_series:
      - {series: 'lakefeed_live_lag_seconds{table="orders",pod="a"}', values: 300+0x29 2000+0x29 300+0x10}
      - {series: 'lakefeed_live_lag_seconds{table="orders",pod="b"}', values: 300+0x29 2000+0x29 300+0x10}
    promql_expr_test:
      - expr: count without (alertname, alertstate, severity) (ALERTS{alertname="LakefeedLiveTableBehind", alertstate="firing"})
        eval_time: 29m
        exp_samples: []
      - expr: count without (alertname, alertstate, severity) (ALERTS{alertname="LakefeedLiveTableBehind", alertstate="firing"})
        eval_time: 55m
        exp_samples: [{labels: '{table="orders"}', value: 1}]
      - expr: count without (alertname, alertstate, severity) (ALERTS{alertname="LakefeedLiveTableBehind", alertstate="firing"})
        eval_time: 65m
        exp_samples: []
  - name: LakefeedHealingStuck
    interval: 1m
    input_series:
      - {series: 'lakefeed_heal_stuck{table="orders",pod="a"}', values: 1+0x9 0+0x19 1+0x29 0+0x10}
      - {series: 'lakefeed_heal_stuck{table="orders",pod="b"}', values: 1+0x9 0+0x19 1+0x29 0+0x10}
    promql_expr_test:
      - expr: count without (alertname, alertstate, severity) (ALERTS{alertname="LakefeedHealingStuck", alertstate="firing"})
        eval_time: 9m
        exp_samples: []
      - expr: count without (alertname, alertstate, severity) (ALERTS{alertname="LakefeedHealingStuck", alertstate="firing"})
        eval_time: 55m
        exp_samples: [{labels: '{table="orders"}', value: 1}]
      - expr: count without (alertname, alertstate, severity) (ALERTS{alertname="LakefeedHealingStuck", alertstate="firing"})
        eval_time: 65m
        exp_samples: []
  - name: LakefeedFindingOpen
    interval: 1m
    input_series:
      - {series: 'lakefeed_findings{table="orders",kind="late",pod="a"}', values: 0+0x29 1+0x29 0+0x10}
      - {series: 'lakefeed_findings{table="orders",kind="late",pod="b"}', values: 0+0x29 1+0x29 0+0x10}
    promql_expr_test:
      - expr: count without (alertname, alertstate, severity) (ALERTS{alertname="LakefeedFindingOpen", alertstate="firing"})
        eval_time: 29m
        exp_samples: []
      - expr: count without (alertname, alertstate, severity) (ALERTS{alertname="LakefeedFindingOpen", alertstate="firing"})
        eval_time: 55m
        exp_samples: [{labels: '{table="orders",kind="late"}', value: 1}]
      - expr: count without (alertname, alertstate, severity) (ALERTS{alertname="LakefeedFindingOpen", alertstate="firing"})
        eval_time: 65m
        exp_samples: []
  - name: LakefeedDeadLetters
    interval: 1m
    input_series:
      - {series: 'lakefeed_dead_letters{table="orders",pod="a"}', values: 0+0x29 3+0x29 0+0x10}
      - {series: 'lakefeed_dead_letters{table="orders",pod="b"}', values: 0+0x29 3+0x29 0+0x10}
    promql_expr_test:
      - expr: count without (alertname, alertstate, severity) (ALERTS{alertname="LakefeedDeadLetters", alertstate="firing"})
        eval_time: 29m
        exp_samples: []
      - expr: count without (alertname, alertstate, severity) (ALERTS{alertname="LakefeedDeadLetters", alertstate="firing"})
        eval_time: 55m
        exp_samples: [{labels: '{table="orders"}', value: 1}]
      - expr: count without (alertname, alertstate, severity) (ALERTS{alertname="LakefeedDeadLetters", alertstate="firing"})
        eval_time: 65m
        exp_samples: []
  - name: LakefeedTargetFailing
    interval: 1m
    input_series:
      - {series: 'lakefeed_target_failed{table="orders",target="dynamodb",pod="a"}', values: 0+0x29 1+0x29 0+0x10}
      - {series: 'lakefeed_target_failed{table="orders",target="dynamodb",pod="b"}', values: 0+0x29 1+0x29 0+0x10}
    promql_expr_test:
      - expr: count without (alertname, alertstate, severity) (ALERTS{alertname="LakefeedTargetFailing", alertstate="firing"})
        eval_time: 29m
        exp_samples: []
      - expr: count without (alertname, alertstate, severity) (ALERTS{alertname="LakefeedTargetFailing", alertstate="firing"})
        eval_time: 55m
        exp_samples: [{labels: '{table="orders",target="dynamodb"}', value: 1}]
      - expr: count without (alertname, alertstate, severity) (ALERTS{alertname="LakefeedTargetFailing", alertstate="firing"})
        eval_time: 65m
        exp_samples: []
  - name: LakefeedMonitorSilent
    interval: 1m
    input_series:
      - {series: 'lakefeed_last_monitor_timestamp_seconds', values: 0+60x29 1740+0x39 4200+60x10}
    promql_expr_test:
      - expr: count without (alertname, alertstate, severity) (ALERTS{alertname="LakefeedMonitorSilent", alertstate="firing"})
        eval_time: 40m
        exp_samples: []
      - expr: count without (alertname, alertstate, severity) (ALERTS{alertname="LakefeedMonitorSilent", alertstate="firing"})
        eval_time: 60m
        exp_samples: [{labels: '{}', value: 1}]
      - expr: count without (alertname, alertstate, severity) (ALERTS{alertname="LakefeedMonitorSilent", alertstate="firing"})
        eval_time: 75m
        exp_samples: []
  - name: LakefeedMonitorSilent with nothing to scrape
    interval: 1m
    input_series: []
    promql_expr_test:
      - expr: count without (alertname, alertstate, severity) (ALERTS{alertname="LakefeedMonitorSilent", alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{}', value: 1}]
  - name: LakefeedMergeStale
    interval: 4m
    input_series:
      - {series: 'lakefeed_last_merge_timestamp_seconds{table="orders"}', values: 0+0x779 187200+0x20}
    promql_expr_test:
      - expr: count without (alertname, alertstate, severity) (ALERTS{alertname="LakefeedMergeStale", alertstate="firing"})
        eval_time: 49h
        exp_samples: []
      - expr: count without (alertname, alertstate, severity) (ALERTS{alertname="LakefeedMergeStale", alertstate="firing"})
        eval_time: 51h
        exp_samples: [{labels: '{table="orders"}', value: 1}]
      - expr: count without (alertname, alertstate, severity) (ALERTS{alertname="LakefeedMergeStale", alertstate="firing"})
        eval_time: 53h
        exp_samples: []
  - name: LakefeedVerifyOverdue
    interval: 1m
    input_series:
      - {series: 'lakefeed_verify_overdue_timestamp_seconds{table="orders"}', values: 3600+0x79 8400+0x20}
    promql_expr_test:
      - expr: count without (alertname, alertstate, severity) (ALERTS{alertname="LakefeedVerifyOverdue", alertstate="firing"})
        eval_time: 55m
        exp_samples: []
      - expr: count without (alertname, alertstate, severity) (ALERTS{alertname="LakefeedVerifyOverdue", alertstate="firing"})
        eval_time: 70m
        exp_samples: [{labels: '{table="orders"}', value: 1}]
      - expr: count without (alertname, alertstate, severity) (ALERTS{alertname="LakefeedVerifyOverdue", alertstate="firing"})
        eval_time: 90m
        exp_samples: []
  - name: LakefeedCompactionStale
    interval: 1m
    input_series:
      - {series: 'lakefeed_last_compact_timestamp_seconds{table="orders"}', values: 0+0x239 14400+0x20}
    promql_expr_test:
      - expr: count without (alertname, alertstate, severity) (ALERTS{alertname="LakefeedCompactionStale", alertstate="firing"})
        eval_time: 170m
        exp_samples: []
      - expr: count without (alertname, alertstate, severity) (ALERTS{alertname="LakefeedCompactionStale", alertstate="firing"})
        eval_time: 190m
        exp_samples: [{labels: '{table="orders"}', value: 1}]
      - expr: count without (alertname, alertstate, severity) (ALERTS{alertname="LakefeedCompactionStale", alertstate="firing"})
        eval_time: 250m
        exp_samples: []
  - name: LakefeedTargetBehind, but not for an idle table
    interval: 1m
    input_series:
      - {series: 'lakefeed_target_caught_up_timestamp_seconds{table="orders",target="dynamodb"}', values: 0+0x150}
      - {series: 'lakefeed_target_behind{table="orders",target="dynamodb"}', values: 0+0x99 1+0x29 0+0x20}
    promql_expr_test:
      - expr: count without (alertname, alertstate, severity) (ALERTS{alertname="LakefeedTargetBehind", alertstate="firing"})
        eval_time: 90m
        exp_samples: []
      - expr: count without (alertname, alertstate, severity) (ALERTS{alertname="LakefeedTargetBehind", alertstate="firing"})
        eval_time: 120m
        exp_samples: [{labels: '{table="orders",target="dynamodb"}', value: 1}]
      - expr: count without (alertname, alertstate, severity) (ALERTS{alertname="LakefeedTargetBehind", alertstate="firing"})
        eval_time: 140m
        exp_samples: []
