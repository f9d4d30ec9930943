# Alerts about hostwatch itself, for a scrape job named hostwatch. It sends those about VMs on its own.
groups:
  - name: hostwatch
    rules:
      - alert: HostwatchAbsent
        expr: absent(up{job="hostwatch"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: hostwatch is not running, or cannot be scraped
          description: While it is down, no host event is reported. Read its log. It catches up when it starts.

      - alert: HostwatchBlind
        expr: hostwatch_source_lag_seconds{job="hostwatch"} > 300
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "hostwatch has not caught up with {{ $labels.source }} for {{ $value | humanizeDuration }}"
          description: Host events there go unreported. Its log and its watchdog alert give the cause.

      - alert: HostwatchReceiverDown
        expr: hostwatch_receiver_up{job="hostwatch"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "hostwatch cannot deliver to {{ $labels.receiver }}"
          description: Its log gives the receiver's answer. Test a fix with `hostwatch check --send-test`.
