rule_files: [rules.yaml]
evaluation_interval: 1m
tests:
  - name: a confirmed drop fires, and a low reading alone does not
    interval: 1m
    input_series:
      - series: linkpulse_allreduce_bus_bandwidth_bytes_per_second{instance="a:19400", target="all"}
        values: 423e9 300e9 300e9 423e9
      - series: linkpulse_allreduce_baseline_bus_bandwidth_bytes_per_second{instance="a:19400", target="all"}
        values: 423e9 423e9 423e9 423e9
      - series: linkpulse_degraded{instance="a:19400", probe="allreduce", target="all", measure="bus_bandwidth"}
        values: 0 0 1 0
      - series: linkpulse_degraded{instance="a:19400", probe="allreduce", target="all", measure="latency"}
        values: 1 1 1 1
    alert_rule_test:
      - { eval_time: 1m, alertname: LinkpulseBusBandwidthBelowBaseline }
      - eval_time: 2m
        alertname: LinkpulseBusBandwidthBelowBaseline
        exp_alerts:
          - exp_labels: { instance: "a:19400", target: all, severity: critical }
            exp_annotations:
              summary: Allreduce bus bandwidth is below its baseline.
              description: Bus bandwidth on a:19400 is 300GB/s against a baseline of 423GB/s.
              runbook: alerts/runbooks/LinkpulseBusBandwidthBelowBaseline.md
      - { eval_time: 3m, alertname: LinkpulseBusBandwidthBelowBaseline }
