# Prometheus rules for caulk. docs/runbook.md says what to do about each alert.
#
# Every worker exports the same gauges, hence `max`. `namespace` is the scraper's label for where caulk runs, if it
# adds one. A labelled counter appears with its first count, which `increase` cannot see, hence `unless ... offset`.
groups:
  - name: caulk
    rules:
      - alert: CaulkAbsent
        expr: absent(caulk_store_up)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No worker of caulk is scraped, so its other alerts cannot fire.

      - alert: CaulkStoreDown
        expr: max by (namespace) (caulk_store_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: caulk's database does not answer. Events wait in Redis, and nothing is rescued.

      - alert: CaulkRedisDown
        expr: max by (namespace) (caulk_redis_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: caulk's Redis does not answer. Nothing is watched or rescued.

      - alert: CaulkProcessDown
        expr: max by (namespace, process) (caulk_process_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No {{ $labels.process }} process of caulk answers.

      - alert: CaulkWatchFailing
        expr: max by (namespace) (caulk_watch_failing) == 1
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: A watch of caulk's is refused, cut off or wedged.

      - alert: CaulkGap
        expr: max by (namespace) (caulk_recent_gaps) > 0
        labels: {severity: warning}
        annotations:
          summary: A watch was broken for longer than the API server keeps events, so caulk may have missed pods.

      - alert: CaulkIntakeBehind
        expr: max by (namespace) (caulk_stream_lag_seconds) > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: caulk stores events more than a minute late.

      - alert: CaulkRedisFull
        expr: max by (namespace) (caulk_redis_full) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: caulk's watcher has paused for lack of room in Redis. A gap follows within minutes.

      - alert: CaulkDeadLetters
        expr: max by (namespace, lane) (caulk_dead_letters) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: An event or a reconcile keeps failing in caulk's {{ $labels.lane }} lane.

      - alert: CaulkDeadLetterFlood
        expr: max by (namespace) (caulk_dead_letter_flood) == 1
        labels: {severity: critical}
        annotations:
          summary: caulk's intake stops rather than add more dead letters.

      - alert: CaulkOutputsMissing
        expr: sum by (namespace) (increase(caulk_workflows_ended_total{outputs="missing"}[1h])) > 0
        labels: {severity: info}
        annotations:
          summary: A workflow ended without a declared output, or with its nodes offloaded.

      - alert: CaulkRacesLost
        expr: sum by (namespace) (increase(caulk_races_lost_total[1h])) > 3
        labels: {severity: warning}
        annotations:
          summary: Argo saw more than 3 failed starts within an hour before caulk could resubmit them.

      - alert: CaulkActRefused
        expr: |
          sum by (namespace, rule) (
            (caulk_actions_total{state="failed"} unless caulk_actions_total offset 15m)
            or increase(caulk_actions_total{state="failed"}[15m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: A server refused an act of caulk's {{ $labels.rule }} rule.

      - alert: CaulkBreakerOpen
        expr: max by (namespace) (caulk_breaker_open) == 1
        labels: {severity: warning}
        annotations:
          summary: Replacements fail on many hosts, so caulk resubmits nothing.

      - alert: CaulkNamespaceBreakerOpen
        expr: max by (namespace) (caulk_namespace_breakers_open) > 0
        labels: {severity: info}
        annotations:
          summary: A namespace's replacements fail on many hosts, so caulk resubmits nothing there.

      - alert: CaulkBadHost
        expr: max by (namespace, host) (caulk_bad_host_failed_starts) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The host {{ $labels.host }} keeps failing the starts of pods.

      - alert: CaulkLeftPaused
        expr: max by (namespace) (caulk_pauses) > 0
        for: 4h
        labels: {severity: info}
        annotations:
          summary: caulk has been paused for 4 hours.

      - alert: CaulkWebhookSlow
        expr: |
          histogram_quantile(0.99, sum by (namespace, webhook, le) (rate(caulk_webhook_seconds_bucket[5m]))) > 2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: caulk's {{ $labels.webhook }} webhook takes over 2 seconds to answer.

      - alert: CaulkQueueWebhookRefusing
        expr: |
          sum by (namespace, webhook) (
            (
              caulk_webhook_seconds_count{webhook=~"queue-pod|queue-workflow", outcome=~"error|timeout"}
              unless caulk_webhook_seconds_count offset 5m
            )
            or increase(caulk_webhook_seconds_count{webhook=~"queue-pod|queue-workflow", outcome=~"error|timeout"}[5m])
          ) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: caulk's {{ $labels.webhook }} webhook keeps refusing queued work, since it cannot decide on it.

      # A webhook that is down counts nothing, so this one reads the API server's own metric.
      - alert: CaulkQueueWebhookUnreachable
        expr: |
          sum by (name) (
            increase(apiserver_admission_webhook_rejection_count{
              name=~"queue-.+[.]webhook[.]caulk", error_type="calling_webhook_error"
            }[5m])
          ) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The API server cannot reach {{ $labels.name }}, and so refuses queued work.

      - alert: CaulkHoldAndWait
        expr: |
          sum by (namespace) (
            (caulk_actions_total{rule="queueing", reason="HoldAndWait"} unless caulk_actions_total offset 1h)
            or increase(caulk_actions_total{rule="queueing", reason="HoldAndWait"}[1h])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: A workflow holds quota while it waits for more, which can deadlock its queue.
