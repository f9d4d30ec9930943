receivers:
  pager: {pagerduty: {routing_key: "env:PD_KEY", api_url: "http://127.0.0.1:9/v2/enqueue"}}
  chat: {slack: {token: "env:SLACK_TOKEN", channel: "#ops", api_url: "http://127.0.0.1:9/api/"}}
  manager: {alertmanager: {urls: ["env:MANAGER_URL"]}}
  failing: {webhook: {url: "env:FAILING_URL"}}
routes:
  - {receivers: [pager], min_severity: critical, continue: true}
  - {match: {labels: {ring: a}}, receivers: [manager, failing], continue: true}
  - {receivers: [chat]}
groups:
  - {by: ring, critical_at: 2}
storm: {vms: 3}
