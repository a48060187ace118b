# Every process reports the whole pipeline's lag and replicas, hence `max by`. Counters are each process's own.
groups:
  - name: semel
    rules:
      - alert: SemelDown
        expr: group by (pipeline) (last_over_time(semel_build_info[6h])) unless group by (pipeline) (semel_build_info)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "No process of {{ $labels.pipeline }} answers. The end of its log says why it exited."

      - alert: SemelKafkaUnreachable
        expr: min by (pipeline, instance) (semel_kafka_up) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} of {{ $labels.pipeline }} gets no answer from Kafka."

      - alert: SemelTopicUnfit
        expr: max by (pipeline, topic) (semel_topic_unfit) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.pipeline }} commits nothing while {{ $labels.topic }} could lose records."

      - alert: SemelPartitionsOffline
        expr: max by (pipeline, topic) (semel_partitions_offline) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Partitions of {{ $labels.topic }} have no leader."

      - alert: SemelStalled
        expr: >-
          sum by (pipeline) (semel_lag_offsets) > 0
          and sum by (pipeline) (increase(semel_commit_duration_seconds_count[3m])) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.pipeline }} has input, and commits nothing."

      - alert: SemelHeld
        expr: max by (pipeline, stage, partition, component) (semel_task_held_offset)
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: >-
            Task {{ $labels.stage }}/{{ $labels.partition }} of {{ $labels.pipeline }} is held at offset
            {{ $value | printf "%.0f" }}, because {{ $labels.component }} refuses its records. `semel status` says why.

      - alert: SemelStuck
        expr: max by (pipeline, stage, partition) (semel_task_stuck_offset)
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: >-
            Task {{ $labels.stage }}/{{ $labels.partition }} of {{ $labels.pipeline }} fails again and again at offset
            {{ $value | printf "%.0f" }}. `semel status` says why.

      - alert: SemelTaskUnowned
        expr: max by (pipeline) (semel_tasks_unowned) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.pipeline }} has tasks that no worker runs. Its /readyz names them."

      - alert: SemelNearlyAllRemoved
        expr: max by (pipeline, component, reason) (semel_nearly_all_removed) > 0
        labels: { severity: critical }
        annotations:
          summary: "Nearly every record of {{ $labels.component }} in {{ $labels.pipeline }} is {{ $labels.reason }}."

      - alert: SemelUnderReplicated
        expr: max by (pipeline, topic) (semel_partitions_under_replicated) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Partitions of {{ $labels.topic }} lack a replica."

      - alert: SemelWorkerWaiting
        expr: sum by (pipeline, instance) (semel_workers_waiting) > 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} of {{ $labels.pipeline }} is waiting. Its /readyz says what for."

      - alert: SemelFallingBehind
        expr: >-
          sum by (pipeline) (max by (pipeline, stage, partition) (semel_lag_offsets{kind="source"}))
          / (sum by (pipeline) (rate(semel_records_in_total{kind="source"}[5m])) > 0) > 300
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.pipeline }} needs over 5 minutes to read its backlog."

      - alert: SemelOpenTransaction
        expr: max by (pipeline, topic, partition) (semel_open_transaction_seconds) > 120
        labels: { severity: warning }
        annotations:
          summary: "An open transaction blocks {{ $labels.topic }} partition {{ $labels.partition }}."

      - alert: SemelWatermarkStuck
        expr: >-
          min by (pipeline, stage) (changes(semel_watermark_timestamp_seconds{kind="shuffle"}[10m])) == 0
          and on (pipeline, stage) label_replace(
            sum by (pipeline, component) (rate(semel_records_in_total{kind="step"}[5m])), "stage", "$1", "component", "(.*)"
          ) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.stage }} of {{ $labels.pipeline }} gets records, and its watermark stands still."

      - alert: SemelDeadLetters
        expr: sum by (pipeline, component) (increase(semel_records_removed_total{reason="set_aside"}[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.component }} of {{ $labels.pipeline }} has set records aside."

      - alert: SemelLateRecords
        expr: >-
          sum by (pipeline, component) (rate(semel_records_removed_total{kind="step", reason="late"}[10m]))
          / sum by (pipeline, component) (rate(semel_records_in_total{kind="step"}[10m])) > 0.01
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Over 1% of the records of {{ $labels.component }} in {{ $labels.pipeline }} are late."

      - alert: SemelAborting
        expr: sum by (pipeline, instance) (increase(semel_aborts_total[10m])) > 10
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} of {{ $labels.pipeline }} keeps going back to its last commit."
