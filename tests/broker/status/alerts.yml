# For `promtool test rules`: each alert fires for the pipeline that has its fault, and none for one that is well.
rule_files: [../../../docker/monitoring/alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - { series: 'semel_build_info{pipeline="well"}', values: 1x30 }
      - { series: 'semel_kafka_up{pipeline="well"}', values: 1x28 0 1 }
      - { series: 'semel_topic_unfit{pipeline="well"}', values: 0x30 }
      - { series: 'semel_partitions_offline{pipeline="well"}', values: 0x30 }
      - { series: 'semel_partitions_under_replicated{pipeline="well"}', values: 0x27 1x2 }
      - { series: 'semel_workers_waiting{pipeline="well"}', values: 0x29 1 }
      - { series: 'semel_commit_duration_seconds_count{pipeline="well"}', values: 0+600x30 }
      # Two processes report one lag, which takes 200 s to read.
      - { series: 'semel_lag_offsets{pipeline="well", instance="a", kind="source"}', values: 2000x30 }
      - { series: 'semel_lag_offsets{pipeline="well", instance="b", kind="source"}', values: 2000x30 }
      - { series: 'semel_records_in_total{pipeline="well", kind="source"}', values: 0+600x30 }
      - { series: 'semel_records_in_total{pipeline="well", kind="step", component="w"}', values: 0+600x30 }
      - { series: 'semel_records_removed_total{pipeline="well", kind="step", component="w", reason="late"}', values: 0+1x30 }
      - { series: 'semel_records_removed_total{pipeline="well", reason="set_aside"}', values: 7x30 }
      - { series: 'semel_watermark_timestamp_seconds{pipeline="well", kind="shuffle", stage="w"}', values: 0+60x30 }
      - { series: 'semel_watermark_timestamp_seconds{pipeline="well", kind="shuffle", stage="quiet"}', values: 5x30 }
      - { series: 'semel_open_transaction_seconds{pipeline="well"}', values: 15x30 }
      - { series: 'semel_aborts_total{pipeline="well"}', values: 0x20 3x10 }
      - { series: 'semel_task_held_offset{pipeline="well"}', values: _x30 7 }
      - { series: 'semel_tasks_unowned{pipeline="well"}', values: 0x29 1 }

      - { series: 'semel_build_info{pipeline="gone"}', values: 1x10 }
      - { series: 'semel_kafka_up{pipeline="cut off"}', values: 1x20 0x10 }
      - { series: 'semel_topic_unfit{pipeline="unfit"}', values: 0x20 1x10 }
      - { series: 'semel_partitions_offline{pipeline="offline"}', values: 0x20 2x10 }
      - { series: 'semel_partitions_under_replicated{pipeline="short"}', values: 0x20 2x10 }
      - { series: 'semel_workers_waiting{pipeline="waiting"}', values: 0x20 1x10 }
      - { series: 'semel_lag_offsets{pipeline="stalled", kind="source"}', values: 9x30 }
      - { series: 'semel_commit_duration_seconds_count{pipeline="stalled"}', values: 5x30 }
      - { series: 'semel_records_in_total{pipeline="stalled", kind="source"}', values: 5x30 }
      - { series: 'semel_lag_offsets{pipeline="slow", kind="source"}', values: 4000+100x30 }
      - { series: 'semel_records_in_total{pipeline="slow", kind="source"}', values: 0+600x30 }
      - { series: 'semel_open_transaction_seconds{pipeline="blocked"}', values: 0+60x30 }
      - { series: 'semel_watermark_timestamp_seconds{pipeline="stuck", kind="shuffle", stage="w"}', values: 5x30 }
      - { series: 'semel_records_in_total{pipeline="stuck", kind="step", component="w"}', values: 0+600x30 }
      - { series: 'semel_records_removed_total{pipeline="bad", reason="set_aside"}', values: 0x25 1x5 }
      - { series: 'semel_records_in_total{pipeline="late", kind="step", component="w"}', values: 0+600x30 }
      - { series: 'semel_records_removed_total{pipeline="late", kind="step", component="w", reason="late"}', values: 0+30x30 }
      - { series: 'semel_aborts_total{pipeline="aborting"}', values: 0+5x30 }
      - { series: 'semel_task_held_offset{pipeline="held"}', values: _x20 0x10 }
      - { series: 'semel_task_stuck_offset{pipeline="looping"}', values: _x20 41x10 }
      - { series: 'semel_tasks_unowned{pipeline="orphan"}', values: 0x20 1x10 }
      - { series: 'semel_nearly_all_removed{pipeline="losing"}', values: _x30 1 }
    promql_expr_test:
      - expr: count by (alertname, pipeline) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="SemelDown", pipeline="gone"}', value: 1 }
          - { labels: '{alertname="SemelKafkaUnreachable", pipeline="cut off"}', value: 1 }
          - { labels: '{alertname="SemelTopicUnfit", pipeline="unfit"}', value: 1 }
          - { labels: '{alertname="SemelPartitionsOffline", pipeline="offline"}', value: 1 }
          - { labels: '{alertname="SemelUnderReplicated", pipeline="short"}', value: 1 }
          - { labels: '{alertname="SemelWorkerWaiting", pipeline="waiting"}', value: 1 }
          - { labels: '{alertname="SemelStalled", pipeline="stalled"}', value: 1 }
          - { labels: '{alertname="SemelFallingBehind", pipeline="slow"}', value: 1 }
          - { labels: '{alertname="SemelOpenTransaction", pipeline="blocked"}', value: 1 }
          - { labels: '{alertname="SemelWatermarkStuck", pipeline="stuck"}', value: 1 }
          - { labels: '{alertname="SemelDeadLetters", pipeline="bad"}', value: 1 }
          - { labels: '{alertname="SemelLateRecords", pipeline="late"}', value: 1 }
          - { labels: '{alertname="SemelAborting", pipeline="aborting"}', value: 1 }
          - { labels: '{alertname="SemelHeld", pipeline="held"}', value: 1 }
          - { labels: '{alertname="SemelStuck", pipeline="looping"}', value: 1 }
          - { labels: '{alertname="SemelTaskUnowned", pipeline="orphan"}', value: 1 }
          - { labels: '{alertname="SemelNearlyAllRemoved", pipeline="losing"}', value: 1 }
