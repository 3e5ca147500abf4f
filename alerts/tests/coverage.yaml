rule_files: [../rules.yaml]
evaluation_interval: 1m

tests:
  - name: drift is a ticket once it has lasted
    interval: 1m
    input_series:
      - series: 'linkpulse_topology_drift{instance="a", node="gpu-a", kind="acs", device="0000:1a:00.0"}'
        values: 1x100
      - series: 'linkpulse_topology_drift{instance="a", node="gpu-a", kind="replaced", device="0000:1a:00.0"}'
        values: 1x10 stale
      - series: 'linkpulse_topology_drift{instance="a", node="gpu-a", kind="missing", device="mlx5_0"}'
        values: 1x100
    alert_rule_test:
      - {alertname: LinkpulseTopologyDrift, eval_time: 25m, exp_alerts: []}
    promql_expr_test:
      - expr: count by (severity, node, device, cause) (ALERTS{alertname="LinkpulseTopologyDrift", alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {value: 1, labels: '{severity="warning", node="gpu-a", device="0000:1a:00.0", cause="drift_acs"}'}

  - name: a worker that ends after all is no alert
    interval: 1m
    input_series:
      - series: 'linkpulse_probe_last_outcome{instance="a", node="gpu-a", probe="pcie", target="0000:1a:00.0", outcome="failed", reason="worker_stuck"}'
        values: 1x2 stale _x26 1x30
    alert_rule_test:
      - {alertname: LinkpulseProbeHung, eval_time: 12m, exp_alerts: []}
    promql_expr_test:
      - expr: count by (severity, node, device, cause) (ALERTS{alertname="LinkpulseProbeHung", alertstate="firing"})
        eval_time: 45m
        exp_samples:
          - {value: 1, labels: '{severity="warning", node="gpu-a", device="0000:1a:00.0", cause="worker_stuck"}'}

  - name: a busy node is a ticket after a week, and a MIG node never
    interval: 1m
    input_series:
      - series: 'linkpulse_node_info{instance="a", node="gpu-a", hardware_class="h100", driver_version="580"}'
        values: 1x200
      - series: 'linkpulse_unmeasured_since_timestamp_seconds{instance="a", node="gpu-a", probe="allreduce", target="all"}'
        values: -601200x200
      - series: 'linkpulse_node_info{instance="b", node="gpu-b", hardware_class="h100", driver_version="580"}'
        values: 1x200
      - series: 'linkpulse_unmeasured_since_timestamp_seconds{instance="b", node="gpu-b", probe="allreduce", target="all"}'
        values: -601200x200
      - series: 'linkpulse_probe_last_outcome{instance="b", node="gpu-b", probe="pcie", target="0000:1a:00.0", outcome="skipped", reason="mig_enabled"}'
        values: 1x200
    alert_rule_test:
      - {alertname: LinkpulseNodeUnmeasured, eval_time: 55m, exp_alerts: []}
    promql_expr_test:
      - expr: count by (severity, node, device, cause) (ALERTS{alertname="LinkpulseNodeUnmeasured", alertstate="firing"})
        eval_time: 70m
        exp_samples:
          - {value: 1, labels: '{severity="warning", node="gpu-a", device="node", cause="unmeasured"}'}

  - name: a missing driver is a ticket only after an upgrade would have ended
    interval: 1m
    input_series:
      - series: 'linkpulse_probe_last_outcome{instance="a", node="gpu-a", probe="pcie", target="0000:1a:00.0", outcome="skipped", reason="driver_missing"}'
        values: 1x200
      - series: 'linkpulse_probe_last_outcome{instance="b", node="gpu-b", probe="pcie", target="0000:1a:00.0", outcome="skipped", reason="gpu_allocated"}'
        values: 1x200
      - series: 'linkpulse_probe_last_outcome{instance="c", node="gpu-c", probe="pcie", target="all", outcome="failed", reason="system_error"}'
        values: 1x200
    alert_rule_test:
      - {alertname: LinkpulseCannotMeasure, eval_time: 1h, exp_alerts: []}
    promql_expr_test:
      - expr: count by (severity, node, device, cause) (ALERTS{alertname="LinkpulseCannotMeasure", alertstate="firing"})
        eval_time: 130m
        exp_samples:
          - {value: 1, labels: '{severity="warning", node="gpu-a", device="node", cause="driver_missing"}'}
          - {value: 1, labels: '{severity="warning", node="gpu-c", device="node", cause="system_error"}'}

  - name: a disk that stays unwritable is a ticket
    interval: 1m
    input_series:
      - series: 'linkpulse_state_persistent{instance="a", node="gpu-a"}'
        values: 1x40 0x60
      - series: 'linkpulse_state_damaged_files{instance="a", node="gpu-a"}'
        values: 0x100
    alert_rule_test:
      - {alertname: LinkpulseStateNotStored, eval_time: 40m, exp_alerts: []}
    promql_expr_test:
      - expr: count by (severity, node, device, cause) (ALERTS{alertname="LinkpulseStateNotStored", alertstate="firing"})
        eval_time: 80m
        exp_samples:
          - {value: 1, labels: '{severity="warning", node="gpu-a", device="node", cause="state"}'}

  - name: a restart is no alert, and neither is another exporter
    interval: 1m
    input_series:
      - series: 'up{instance="a", node="gpu-a", job="linkpulse"}'
        values: 1x5 0x10 1x20 0x60
      - series: 'up{instance="b", node="gpu-b", job="node"}'
        values: 0x100
    alert_rule_test:
      - {alertname: LinkpulseExporterDown, eval_time: 15m, exp_alerts: []}
      - {alertname: LinkpulseExporterDown, eval_time: 36m, exp_alerts: []}
    promql_expr_test:
      - expr: count by (severity, node, device, cause) (ALERTS{alertname="LinkpulseExporterDown", alertstate="firing"})
        eval_time: 80m
        exp_samples:
          - {value: 1, labels: '{severity="warning", node="gpu-a", device="node", cause="exporter_down"}'}

  - name: nothing being scraped at all is an alert
    interval: 1m
    input_series:
      - series: 'up{instance="a", node="gpu-a", job="node"}'
        values: 1x100
    promql_expr_test:
      - expr: count by (severity, node, device, cause) (ALERTS{alertname="LinkpulseExporterDown", alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {value: 1, labels: '{severity="warning", node="fleet", device="node", cause="exporter_down"}'}

  - name: a node whose exporter is away counts as unknown, or still as a problem
    interval: 1m
    input_series:
      - series: 'linkpulse_build_info{instance="a", node="gpu-a"}'
        values: 1x10 stale
      - series: 'linkpulse_node_info{instance="a", node="gpu-a"}'
        values: 1x10 stale
      - series: 'linkpulse_status{instance="a", node="gpu-a", status="healthy"}'
        values: 1x10 stale
      - series: 'linkpulse_build_info{instance="b", node="gpu-b"}'
        values: 1x10 stale
      - series: 'linkpulse_node_info{instance="b", node="gpu-b"}'
        values: 1x10 stale
      - series: 'linkpulse_status{instance="b", node="gpu-b", status="healthy"}'
        values: 1x10 stale
      - series: 'linkpulse_finding{instance="b", node="gpu-b", cause="wrong_data", device="0000:1a:00.0", level="fault"}'
        values: 1x10 stale
    promql_expr_test:
      - expr: max by (node) (node:linkpulse_status:code)
        eval_time: 20m
        exp_samples: [{value: 1, labels: '{node="gpu-a"}'}, {value: 2, labels: '{node="gpu-b"}'}]

  - name: a node that has never had a class is counted too
    interval: 1m
    input_series:
      - series: 'linkpulse_build_info{instance="a"}'
        values: 1x10
      - series: 'linkpulse_status{instance="a", status="problem"}'
        values: 1x10
    promql_expr_test:
      - expr: max by (node, hardware_class) (node:linkpulse_status:code)
        eval_time: 5m
        exp_samples: [{value: 2, labels: '{node="a", hardware_class="unknown"}'}]

  - name: learning, a busy spell and a driver upgrade with its restart raise nothing
    interval: 1m
    input_series:
      - series: 'up{instance="a", node="gpu-a", job="linkpulse"}'
        values: 1x59 0x19 1x120
      - series: 'linkpulse_build_info{instance="a", node="gpu-a"}'
        values: 1x59 stale _x19 1x120
      - series: 'linkpulse_degraded{instance="a", node="gpu-a", probe="allreduce", target="all", measure="bus_bandwidth"}'
        values: 0x59 stale _x19 0x120
      - series: 'linkpulse_probe_last_outcome{instance="a", node="gpu-a", probe="pcie", target="0000:1a:00.0", outcome="skipped", reason="gpu_allocated"}'
        values: _x10 1x39 stale
      - series: 'linkpulse_probe_last_outcome{instance="a", node="gpu-a", probe="pcie", target="0000:1a:00.0", outcome="skipped", reason="driver_missing"}'
        values: _x50 1x9 stale _x19 1x10 stale
      - series: 'linkpulse_gpu_nvlinks{instance="a", node="gpu-a", device="0000:1a:00.0", state="up"}'
        values: 18x49 stale _x39 0 18x100
      - series: 'linkpulse_gpu_nvlink_errors_total{instance="a", node="gpu-a", device="0000:1a:00.0", kind="crc"}'
        values: 800x49 stale _x39 0x100
      - series: 'linkpulse_finding{instance="a", node="gpu-a", cause="nvlink_down", device="0000:1a:00.0", level="fault"}'
        values: _x90 1x2 stale
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[3h])
        eval_time: 3h
        exp_samples: []

  - name: a condition that cannot be written is a ticket until it can
    interval: 1m
    input_series:
      - series: 'linkpulse_node_condition_write_failing{instance="a", node="gpu-a"}'
        values: 1x40 0x10
    alert_rule_test:
      - {alertname: LinkpulseConditionNotWritten, eval_time: 29m, exp_alerts: []}
      - {alertname: LinkpulseConditionNotWritten, eval_time: 42m, exp_alerts: []}
    promql_expr_test:
      - expr: count by (severity, node, device, cause) (ALERTS{alertname="LinkpulseConditionNotWritten", alertstate="firing"})
        eval_time: 31m
        exp_samples:
          - {value: 1, labels: '{severity="warning", node="gpu-a", device="node", cause="condition"}'}

  - name: a pool that has scaled to zero lacks no exporter
    interval: 1m
    input_series:
      - series: 'kube_daemonset_status_desired_number_scheduled{daemonset="linkpulse"}'
        values: 0x60
    alert_rule_test:
      - {alertname: LinkpulseExporterDown, eval_time: 50m, exp_alerts: []}
