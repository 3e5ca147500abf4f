groups:
  - name: linkpulse
    rules:
      # No `for`: the exporter has already confirmed the verdict by measuring again.
      - alert: LinkpulseBusBandwidthBelowBaseline
        expr: |
          linkpulse_allreduce_bus_bandwidth_bytes_per_second
            and ignoring (probe, measure)
          linkpulse_degraded{probe="allreduce", measure="bus_bandwidth"} == 1
        labels:
          severity: critical
        annotations:
          summary: Allreduce bus bandwidth is below its baseline.
          description: >-
            Bus bandwidth on {{ or $labels.node $labels.instance }} is {{ $value | humanize }}B/s
            against
            {{ with printf "linkpulse_allreduce_baseline_bus_bandwidth_bytes_per_second{instance=%q, target=%q}" $labels.instance $labels.target | query }}a baseline of {{ . | first | value | humanize }}B/s{{ else }}at least half its NVLink rate{{ end }}.
          runbook: alerts/runbooks/LinkpulseBusBandwidthBelowBaseline.md
