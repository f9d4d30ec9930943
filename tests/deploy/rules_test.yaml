rule_files: [../../deploy/prometheus/rules.yaml]
tests:
  - name: a restart pages nobody, a failing scrape does, and another job hides nothing
    interval: 1m
    input_series:
      - {series: 'up{job="hostwatch", instance="a"}', values: 1 1 0 0 0 1 1 1 1 1 0x10 1}
      - {series: 'up{job="node", instance="b"}', values: 1x30}
    alert_rule_test:
      - {eval_time: 4m, alertname: HostwatchAbsent}
      - {eval_time: 14m, alertname: HostwatchAbsent}
      - &absent
        eval_time: 15m
        alertname: HostwatchAbsent
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: hostwatch is not running, or cannot be scraped
              description: While it is down, no host event is reported. Read its log. It catches up when it starts.
      - {eval_time: 21m, alertname: HostwatchAbsent}

  - name: a target that is gone stays an alert
    interval: 1m
    input_series:
      - {series: 'up{job="hostwatch", instance="a"}', values: 1 1 stale}
    alert_rule_test:
      - *absent
      - {<<: *absent, eval_time: 1d}

  - name: only the source that lags is blind
    interval: 1m
    input_series:
      - {series: 'hostwatch_source_lag_seconds{job="hostwatch", source="shop-prod"}', values: 0+60x12 5}
      - {series: 'hostwatch_source_lag_seconds{job="hostwatch", source="shop-batch"}', values: 15x13}
    alert_rule_test:
      - {eval_time: 10m, alertname: HostwatchBlind}
      - eval_time: 11m
        alertname: HostwatchBlind
        exp_alerts:
          - exp_labels: {severity: critical, job: hostwatch, source: shop-prod}
            exp_annotations:
              summary: hostwatch has not caught up with shop-prod for 11m 0s
              description: Host events there go unreported. Its log and its watchdog alert give the cause.
      - {eval_time: 13m, alertname: HostwatchBlind}

  - name: only the receiver that stays down is an alert
    interval: 1m
    input_series:
      - {series: 'hostwatch_receiver_up{job="hostwatch", receiver="pager"}', values: 1 0x6 1}
      - {series: 'hostwatch_receiver_up{job="hostwatch", receiver="ops"}', values: 1 0 0 1 1 0 0 1 1}
    alert_rule_test:
      - {eval_time: 5m, alertname: HostwatchReceiverDown}
      - eval_time: 6m
        alertname: HostwatchReceiverDown
        exp_alerts:
          - exp_labels: {severity: critical, job: hostwatch, receiver: pager}
            exp_annotations:
              summary: hostwatch cannot deliver to pager
              description: Its log gives the receiver's answer. Test a fix with `hostwatch check --send-test`.
      - {eval_time: 8m, alertname: HostwatchReceiverDown}
