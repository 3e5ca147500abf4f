# Severity "critical" is a page and "warning" a ticket. docs/alerts.md has the set-up.
#
# A rule named ":held" keeps its last value for up to an hour while an exporter is away, so that a restart or a
# driver upgrade neither resolves an alert nor raises it a second time.
#
# Every rule keeps the label `cluster`, for a Prometheus that sees several. It does no harm where there is none.
#
# No rule uses `increase`, for which VictoriaMetrics takes a new series' first value as a rise. `rate` is alike in both.
#
# A rule that reads dozens of series of every node has a group of its own, so that no page waits for it.
groups:
  - name: linkpulse-findings
    rules:
      # Some findings come back only with the first inventory. A job's findings say nothing about the node.
      - record: instance:linkpulse_finding:held
        expr: |
          max by (cluster, instance, node, cause, device, level) (linkpulse_finding{cause!~"job_(slow|rank_late|hung)"})
          or (
            instance:linkpulse_finding:held
            unless on (cluster, instance) (
              linkpulse_build_info unless on (cluster, instance) sum by (cluster, instance) (linkpulse_probe_runs_total{probe="topology"}) == 0
            )
            and on (cluster, instance) present_over_time(linkpulse_build_info[1h])
          )

      - record: instance:linkpulse_maintenance:held
        expr: |
          group by (cluster, instance) (linkpulse_pauses{kind="maintenance"} > 0)
          or (
            instance:linkpulse_maintenance:held
            unless on (cluster, instance) linkpulse_build_info
            and on (cluster, instance) present_over_time(linkpulse_build_info[1h])
          )

      - alert: LinkpulseWrongData
        expr: |
          max without (level) (instance:linkpulse_finding:held{cause="wrong_data"})
        labels:
          severity: critical
          node: "{{ or $labels.node $labels.instance }}"
        annotations:
          summary: A transfer delivered wrong data.
          # Every page about one node has this text: the faults with their GPUs and actions, the figures, and the next
          # command. It reads the scrape itself, since another group's rules may not have run yet.
          description: &page >-
            {{ $node := printf "cluster=%q, instance=%q" $labels.cluster $labels.instance -}}
            {{ $causes := "cause=~'wrong_data|imported_slowdown'" -}}
            {{ $faults := printf "linkpulse_finding{%[1]s, level='fault'} or linkpulse_finding{%[1]s, %[2]s} or instance:linkpulse_finding:held{%[1]s, level='fault'}" $node $causes -}}
            {{ $gpus := printf "linkpulse_gpu_info{%[1]s} or on (device) topk by (device) (1, last_over_time(linkpulse_gpu_info{%[1]s}[1d]))" $node | query -}}
            {{ range $fault := printf "topk(8, group by (cause, device) (%s))" $faults | query | sortByLabel "device" | sortByLabel "cause" -}}
            Found {{ .Labels.cause }} on {{ .Labels.device }}
            {{- range $gpus }}{{ if match .Labels.device $fault.Labels.device }} (GPU {{ .Labels.gpu }}, {{ .Labels.UUID }}
            {{- with .Labels.serial }}, serial {{ . }}{{ end }}){{ end }}{{ end }}.
            {{ with printf "last_over_time(linkpulse_cause_info{%s, cause=%q}[1h])" $node .Labels.cause | query }}{{ . | first | label "action" }} {{ end -}}
            {{ end -}}
            {{ range $low := printf "instance:linkpulse_degraded:held{%s, target=%q, measure!='latency'}" $node $labels.target | query | sortByLabel "measure" -}}
            {{ $reading := printf "%s_bytes_per_second{%s, target=%q}[1h]" .Labels.measure $node .Labels.target -}}
            {{ $ratio := printf "{%s, probe=%q, target=%q, measure=%q}[1h]" $node .Labels.probe .Labels.target .Labels.measure -}}
            The {{ .Labels.measure }} of {{ .Labels.probe }} on {{ .Labels.target }} is low
            {{- with printf "last_over_time(linkpulse_%s_%s)" .Labels.probe $reading | query }}: {{ . | first | value | humanize }}B/s{{ end }}
            {{- with printf "last_over_time(linkpulse_%s_baseline_%s)" .Labels.probe $reading | query }} against {{ . | first | value | humanize }}B/s{{ end }}
            {{- with printf "last_over_time(linkpulse_baseline_ratio%s)" $ratio | query }}, {{ . | first | value | humanizePercentage }} of its baseline
            {{- else }}{{ with printf "last_over_time(linkpulse_hardware_ratio%s)" $ratio | query }}, {{ . | first | value | humanizePercentage }} of its link's rate{{ end }}{{ end }}.
            {{ end -}}
            {{ $port := printf "{%s, target=%q}" $node (or $labels.target $labels.device) -}}
            {{ with printf "linkpulse_rdma_fabric_loss_ratio%s > 0" $port | query }}The port loses {{ . | first | value | humanizePercentage }} of its datagrams. {{ end -}}
            {{ with printf "min(linkpulse_rdma_fabric_baseline_ratio%s) < 0.85" $port | query }}Its writes are at {{ . | first | value | humanizePercentage }} of their baseline. {{ end -}}
            {{ range printf "port:linkpulse_fabric_port:held%s" $port | query }}{{ if .Labels.switch }}Its cable goes to port {{ .Labels.switch_port }} of switch {{ .Labels.switch }}. {{ end }}{{ end -}}
            Next, run `linkpulse status` on {{ or $labels.node $labels.instance }}.
          runbook_url: alerts/runbooks.md#linkpulsewrongdata

      - alert: LinkpulseGpuMissing
        expr: |
          max without (level) (instance:linkpulse_finding:held{cause="gpu_lost"})
          unless on (cluster, instance) instance:linkpulse_maintenance:held
        for: 5m
        labels:
          severity: critical
          node: "{{ or $labels.node $labels.instance }}"
        annotations:
          summary: A GPU is gone.
          description: *page
          runbook_url: alerts/runbooks.md#linkpulsegpumissing

      # An upgrade of the adapters' driver takes them away for some minutes.
      - alert: LinkpulseAdapterMissing
        expr: |
          max without (level) (instance:linkpulse_finding:held{cause="adapter_missing"})
          unless on (cluster, instance) instance:linkpulse_maintenance:held
        for: 20m
        labels:
          severity: critical
          node: "{{ or $labels.node $labels.instance }}"
        annotations:
          summary: An RDMA adapter is gone.
          description: *page
          runbook_url: alerts/runbooks.md#linkpulseadaptermissing

      - alert: LinkpulseNvlinkDown
        expr: |
          max without (level) (instance:linkpulse_finding:held{cause=~"nvlink_down|fabric_fault"})
        for: 15m
        labels:
          severity: warning
          node: "{{ or $labels.node $labels.instance }}"
        annotations:
          summary: NVLinks are down, or their fabric does not work.
          description: >-
            {{ $labels.cause }} on {{ $labels.device }} of {{ or $labels.node $labels.instance }}.
          runbook_url: alerts/runbooks.md#linkpulsenvlinkdown

      - alert: LinkpulsePortDown
        expr: |
          max without (level) (instance:linkpulse_finding:held{cause="port_down", level="fault"})
          unless on (cluster, instance, device) port:linkpulse_bad_switch:member
          unless on (cluster, instance) instance:linkpulse_maintenance:held
        for: 10m
        labels:
          severity: critical
          node: "{{ or $labels.node $labels.instance }}"
        annotations:
          summary: An RDMA port that has been up is down.
          description: *page
          runbook_url: alerts/runbooks.md#linkpulseportdown

      # A rail that was never up, or one member of a bond.
      - alert: LinkpulseRailDown
        expr: |
          max without (level) (instance:linkpulse_finding:held{cause="port_down", level!="fault"})
          unless on (cluster, instance, device) port:linkpulse_bad_switch:member
        for: 10m
        labels:
          severity: warning
          node: "{{ or $labels.node $labels.instance }}"
        annotations:
          summary: An RDMA port that should be up is down.
          description: >-
            Port {{ $labels.device }} of {{ or $labels.node $labels.instance }} is down.
          runbook_url: alerts/runbooks.md#linkpulseraildown
      # The counters go back to boot. The finding says that the event is recent.
      - alert: LinkpulseLinkXid
        expr: |
          max by (cluster, instance, node, device, source, code) (linkpulse_kernel_events_total{class="link", source=~"xid|sxid|amdgpu"})
          and on (cluster, instance, device) instance:linkpulse_finding:held{cause=~"nvlink_errors|gpu_lost"}
        labels:
          severity: warning
          node: "{{ or $labels.node $labels.instance }}"
          cause: "{{ $labels.source }}_{{ $labels.code }}"
        annotations:
          summary: The driver has logged a link fault.
          description: >-
            The kernel of {{ or $labels.node $labels.instance }} has logged {{ $labels.source }} {{ $labels.code }}
            for {{ $labels.device }}.
          runbook_url: alerts/runbooks.md#linkpulselinkxid

      # A failure of several nodes is only a warning on this one, and is still a ticket.
      - alert: LinkpulseProbeFailing
        expr: |
          max without (level) (
            instance:linkpulse_finding:held{cause=~"probe_failing|shm_too_small"}
            or instance:linkpulse_finding:held{cause="memlock_too_low", level="fault"}
          )
        for: 15m
        labels:
          severity: warning
          node: "{{ or $labels.node $labels.instance }}"
        annotations:
          summary: A probe keeps failing or timing out.
          description: >-
            A probe of {{ $labels.device }} on {{ or $labels.node $labels.instance }} keeps failing.
            Jobs may fail alike.
          runbook_url: alerts/runbooks.md#linkpulseprobefailing

      - alert: LinkpulseHardwareFinding
        expr: |
          max without (level) (instance:linkpulse_finding:held{
            level=~"fault|warning",
            cause=~"c2c_degraded|gpu_throttled|gpu_unlisted|pcie_downtrained|pcie_errors|port_slow|gpudirect_lost|adapter_error|adapter_inaccessible|adapter_unlisted|loopback_never_worked"
          })
        for: 30m
        labels:
          severity: warning
          node: "{{ or $labels.node $labels.instance }}"
        annotations:
          summary: A part is not as it should be.
          description: >-
            {{ $labels.cause }} on {{ $labels.device }} of {{ or $labels.node $labels.instance }}.
          runbook_url: alerts/runbooks.md#linkpulsehardwarefinding

      - alert: LinkpulseSetUp
        expr: |
          max without (level) (instance:linkpulse_finding:held{cause=~"persistence_off|nccl_file_missing"})
        for: 1h
        labels:
          severity: warning
          node: "{{ or $labels.node $labels.instance }}"
        annotations:
          summary: A node's set-up hinders the probes.
          description: >-
            {{ $labels.cause }} on {{ or $labels.node $labels.instance }}. Its hardware is not to blame.
          runbook_url: alerts/runbooks.md#linkpulsesetup

      # A host whose CPUs are busy is `host_busy`, and no alert.
      - alert: LinkpulseSlowHost
        expr: |
          max without (level) (instance:linkpulse_finding:held{cause="slow_host"})
        for: 6h
        labels:
          severity: warning
          node: "{{ or $labels.node $labels.instance }}"
        annotations:
          summary: Copies through host memory stay slow.
          description: >-
            Copies on {{ or $labels.node $labels.instance }} have been slow for six hours. No device is to blame,
            and the CPUs are not busy.
          runbook_url: alerts/runbooks.md#linkpulseslowhost

  - name: linkpulse-ratios
    rules:
      # Of eight healthy GPUs, one is nearly always 5% low from host to device.
      - record: instance:linkpulse_bandwidth_ratio:min
        expr: |
          min by (cluster, instance, probe) (linkpulse_baseline_ratio{measure!~"latency|host_to_device_bandwidth", probe!~"host_copy|import"})

  - name: linkpulse-bandwidth
    rules:
      # Where the scrape gives no node label, the instance stands in. A node that has never seen all its GPUs has no class.
      - record: instance:linkpulse_node:held
        expr: |
          max by (cluster, instance, node, hardware_class, driver_version) (
            label_replace(linkpulse_node_info{node=""}, "node", "$1", "instance", "(.*)") or linkpulse_node_info{node!=""}
          )
          or on (cluster, instance) label_replace(
            group by (cluster, instance, node) (
              label_replace(linkpulse_status{status="problem", node=""}, "node", "$1", "instance", "(.*)") or linkpulse_status{status="problem", node!=""}
            ),
            "hardware_class", "unknown", "", ""
          )
          or (
            instance:linkpulse_node:held
            unless on (cluster, instance) linkpulse_build_info
            and on (cluster, instance) present_over_time(linkpulse_build_info[1h])
          )

      - record: instance:linkpulse_degraded:held
        expr: |
          max by (cluster, instance, node, probe, target, measure) (linkpulse_degraded == 1)
          or (
            instance:linkpulse_degraded:held
            unless on (cluster, instance) linkpulse_build_info
            and on (cluster, instance) present_over_time(linkpulse_build_info[1h])
          )

      - record: instance:linkpulse_baseline_bus_bandwidth:held
        expr: |
          max by (cluster, instance, target) (
            linkpulse_allreduce_baseline_bus_bandwidth_bytes_per_second or linkpulse_import_baseline_bus_bandwidth_bytes_per_second
          )
          or (
            instance:linkpulse_baseline_bus_bandwidth:held
            unless on (cluster, instance) linkpulse_build_info
            and on (cluster, instance) present_over_time(linkpulse_build_info[1h])
          )

      - record: instance:linkpulse_suspected_change:held
        expr: |
          group by (cluster, instance, probe, change) (linkpulse_suspected_change_info)
          or (
            instance:linkpulse_suspected_change:held
            unless on (cluster, instance) linkpulse_build_info
            and on (cluster, instance) present_over_time(linkpulse_build_info[1h])
          )

      # Three nodes are low, confirmed or not, since the same change. Members stay until their own recovery is
      # confirmed, so that undoing the change pages nobody.
      - record: instance:linkpulse_rollout:member
        expr: |
          instance:linkpulse_suspected_change:held
          and on (cluster, change) (
            count by (cluster, change) (group by (cluster, instance, change) (instance:linkpulse_suspected_change:held)) >= 3
            or group by (cluster, change) (instance:linkpulse_rollout:member)
          )
          or instance:linkpulse_rollout:member
          and on (cluster, instance, probe) instance:linkpulse_degraded:held{measure!="latency"}
          and on (cluster, instance) (
            linkpulse_finding{cause="recovering"} or instance:linkpulse_finding:held{cause="recovering"}
          )

      - alert: LinkpulseRollout
        expr: |
          count by (cluster, change) (group by (cluster, instance, change) (
            instance:linkpulse_rollout:member and on (cluster, instance, probe) instance:linkpulse_degraded:held{measure!="latency"}
          ))
        labels:
          severity: critical
          node: fleet
          device: fleet
          cause: rollout
        annotations:
          summary: A version or a setting costs bandwidth on several nodes.
          description: >-
            {{ $members := printf "instance:linkpulse_rollout:member{cluster=%q, change=%q}" $labels.cluster $labels.change -}}
            Bandwidth has dropped since {{ $labels.change }}, and that is confirmed on {{ $value }} nodes.
            {{ range printf "bottomk(1, linkpulse_baseline_ratio{measure!='latency'} and on (cluster, instance, probe) %s)" $members | query -}}
            The lowest is {{ .Labels.probe }} on {{ or .Labels.node .Labels.instance }}, at {{ .Value | humanizePercentage }} of its baseline;
            run `linkpulse status` there. {{ end -}}
            Stop the rollout and undo it, or add {{ $labels.change }} to baseline.accepted_changes.
          runbook_url: alerts/runbooks.md#linkpulserollout

      # Fresh readings that are not confirmed yet count too, so that a fleet-wide drop is known before its first
      # verdict.
      - record: instance:linkpulse_low:info
        expr: |
          group by (cluster, instance, probe, hardware_class) (
            (
              instance:linkpulse_bandwidth_ratio:min < 0.95
              and on (cluster, instance) linkpulse_reading_timestamp_seconds{probe=~"allreduce|pcie"} > time() - 900
              or group by (cluster, instance, probe) (instance:linkpulse_degraded:held{measure!="latency"})
            )
            * on (cluster, instance) group_left (hardware_class) topk by (cluster, instance) (1, instance:linkpulse_node:held)
          )
          unless on (cluster, instance, probe) instance:linkpulse_rollout:member

      # At least four nodes of a class, and a quarter of it, are low on the same probe. Busy nodes are slow to show
      # the repair, so they stay members until only one is left.
      - record: instance:linkpulse_fleet_drop:member
        expr: |
          instance:linkpulse_low:info
          and on (cluster, hardware_class, probe) (
            count by (cluster, hardware_class, probe) (instance:linkpulse_low:info) >= 4
            >= on (cluster, hardware_class) group_left () count by (cluster, hardware_class) (instance:linkpulse_node:held) / 4
          )
          or instance:linkpulse_fleet_drop:member
          and on (cluster, instance, probe) instance:linkpulse_degraded:held{measure!="latency"}
          and on (cluster, hardware_class, probe) count by (cluster, hardware_class, probe) (
            instance:linkpulse_fleet_drop:member and on (cluster, instance, probe) instance:linkpulse_degraded:held{measure!="latency"}
          ) >= 2

      - alert: LinkpulseFleetBandwidthDrop
        expr: |
          count by (cluster) (group by (cluster, instance) (
            instance:linkpulse_degraded:held{measure!="latency"} and on (cluster, instance, probe) instance:linkpulse_fleet_drop:member
          ))
        labels:
          severity: critical
          node: fleet
          device: fleet
          cause: fleet_wide_drop
        annotations:
          summary: Bandwidth has dropped on many nodes at once.
          description: >-
            The drop is confirmed on {{ $value }} nodes.
            {{ $members := printf "instance:linkpulse_fleet_drop:member{cluster=%q}" $labels.cluster -}}
            {{ range printf "count by (hardware_class, probe) (%s)" $members | query -}}
            {{ .Labels.probe }} is low on {{ .Value }} of class {{ .Labels.hardware_class }}. {{ end -}}
            {{ range printf "bottomk(1, linkpulse_baseline_ratio{measure!='latency'} and on (cluster, instance, probe) %s)" $members | query -}}
            The lowest is {{ or .Labels.node .Labels.instance }}, at {{ .Value | humanizePercentage }} of its baseline;
            run `linkpulse status` there. {{ end -}}
            Look for what has changed on them all.
          runbook_url: alerts/runbooks.md#linkpulsefleetbandwidthdrop

      # No `for`: the exporter has confirmed the verdict by measuring again. The diagnosis is in the description,
      # since a label that changed as it sharpens would page again.
      - alert: LinkpulseBusBandwidthBelowBaseline
        expr: |
          instance:linkpulse_degraded:held{measure="bus_bandwidth"}
          and on (cluster, instance, target) instance:linkpulse_baseline_bus_bandwidth:held
          unless on (cluster, instance, probe) instance:linkpulse_fleet_drop:member
          unless on (cluster, instance, probe) instance:linkpulse_rollout:member
        labels:
          severity: critical
          node: "{{ or $labels.node $labels.instance }}"
          device: "{{ $labels.target }}"
          cause: below_baseline
        annotations:
          summary: Bus bandwidth is below its baseline.
          description: *page
          runbook_url: alerts/runbooks.md#linkpulsebusbandwidthbelowbaseline

      # A reading under the hardware floor never becomes a baseline.
      - alert: LinkpulseBusBandwidthBelowHardware
        expr: |
          instance:linkpulse_degraded:held{probe="allreduce", measure="bus_bandwidth"}
          unless on (cluster, instance, target) instance:linkpulse_baseline_bus_bandwidth:held
          unless on (cluster, instance, probe) instance:linkpulse_fleet_drop:member
          unless on (cluster, instance, probe) instance:linkpulse_rollout:member
        labels:
          severity: critical
          node: "{{ or $labels.node $labels.instance }}"
          device: "{{ $labels.target }}"
          cause: below_hardware
        annotations:
          summary: Allreduce bus bandwidth is far below what the links can carry.
          description: *page
          runbook_url: alerts/runbooks.md#linkpulsebusbandwidthbelowhardware

      - alert: LinkpulseLinkDegraded
        expr: |
          group by (cluster, instance, node, probe, target) (instance:linkpulse_degraded:held{measure!~"bus_bandwidth|latency"})
          unless on (cluster, instance, probe) instance:linkpulse_fleet_drop:member
          unless on (cluster, instance, probe) instance:linkpulse_rollout:member
        labels:
          severity: critical
          node: "{{ or $labels.node $labels.instance }}"
          device: "{{ $labels.target }}"
          cause: "{{ $labels.probe }}_slow"
        annotations:
          summary: A link's bandwidth is confirmed to be low.
          description: *page
          runbook_url: alerts/runbooks.md#linkpulselinkdegraded

      - alert: LinkpulseLatencyDegraded
        expr: |
          instance:linkpulse_degraded:held{measure="latency"}
        for: 15m
        labels:
          severity: warning
          node: "{{ or $labels.node $labels.instance }}"
          device: "{{ $labels.target }}"
          cause: "{{ $labels.probe }}_latency"
        annotations:
          summary: A latency is confirmed to be high.
          description: >-
            The latency of {{ $labels.probe }} on {{ $labels.target }} of {{ or $labels.node $labels.instance }}
            is above its baseline.
          runbook_url: alerts/runbooks.md#linkpulselatencydegraded

      - record: node:linkpulse_bus_bandwidth:bytes_per_second
        expr: |
          max by (cluster, instance) (linkpulse_allreduce_bus_bandwidth_bytes_per_second{target="all"})
          * on (cluster, instance) group_right () instance:linkpulse_node:held

      - record: node:linkpulse_baseline_bus_bandwidth:bytes_per_second
        expr: |
          max by (cluster, instance) (instance:linkpulse_baseline_bus_bandwidth:held{target="all"})
          * on (cluster, instance) group_right () instance:linkpulse_node:held

      # Baselines are compared, since one dip just before a long job would stay the last reading for days.
      - alert: LinkpulseBusBandwidthBelowClass
        expr: |
          max by (cluster, instance, node, hardware_class) (node:linkpulse_baseline_bus_bandwidth:bytes_per_second)
          / on (cluster, hardware_class) group_left () (
            quantile by (cluster, hardware_class) (0.5, node:linkpulse_baseline_bus_bandwidth:bytes_per_second)
            and count by (cluster, hardware_class) (node:linkpulse_baseline_bus_bandwidth:bytes_per_second) >= 4
          ) < 0.9
        for: 30m
        labels:
          severity: warning
          node: "{{ or $labels.node $labels.instance }}"
          device: all
          cause: below_class
        annotations:
          summary: A node has always been slower than its class.
          description: >-
            The baseline bus bandwidth of {{ or $labels.node $labels.instance }} is
            {{ $value | humanizePercentage }} of the median of class {{ $labels.hardware_class }}.
          runbook_url: alerts/runbooks.md#linkpulsebusbandwidthbelowclass

      - record: node:linkpulse_bandwidth_ratio:min
        expr: |
          min by (cluster, instance) (instance:linkpulse_bandwidth_ratio:min) * on (cluster, instance) group_right () instance:linkpulse_node:held

      # For the fleet dashboard, which would otherwise read every node at every step.
      - record: class:linkpulse_bus_bandwidth:min
        expr: min by (cluster, hardware_class) (node:linkpulse_bus_bandwidth:bytes_per_second)

      - record: class:linkpulse_bus_bandwidth:median
        expr: quantile by (cluster, hardware_class) (0.5, node:linkpulse_bus_bandwidth:bytes_per_second)

      - record: class:linkpulse_bus_bandwidth:max
        expr: max by (cluster, hardware_class) (node:linkpulse_bus_bandwidth:bytes_per_second)

      - record: driver:linkpulse_bus_bandwidth:min
        expr: min by (cluster, hardware_class, driver_version) (node:linkpulse_bus_bandwidth:bytes_per_second)

      - record: driver:linkpulse_bus_bandwidth:median
        expr: quantile by (cluster, hardware_class, driver_version) (0.5, node:linkpulse_bus_bandwidth:bytes_per_second)

      - record: driver:linkpulse_bus_bandwidth:max
        expr: max by (cluster, hardware_class, driver_version) (node:linkpulse_bus_bandwidth:bytes_per_second)

  - name: linkpulse-nvlink-flapping
    rules:
      # A driver upgrade or a reset is two changes.
      - alert: LinkpulseNvlinkFlapping
        expr: |
          max by (cluster, instance, node, device) (changes(linkpulse_gpu_nvlinks{state="up"}[1h])) >= 4
          or max by (cluster, instance, node, device) (rate(linkpulse_gpu_nvlink_errors_total{kind="recovery"}[1h])) * 3600 >= 3
        labels:
          severity: warning
          node: "{{ or $labels.node $labels.instance }}"
          cause: nvlink_flapping
        annotations:
          summary: NVLinks keep going down or retraining.
          description: >-
            The NVLinks of {{ $labels.device }} on {{ or $labels.node $labels.instance }} have gone down
            or retrained several times within an hour.
          runbook_url: alerts/runbooks.md#linkpulsenvlinkflapping

  - name: linkpulse-nvlink-recovery
    rules:
      - record: device:linkpulse_nvlink_failed_recoveries:increase30m
        expr: |
          sum by (cluster, instance, node, device) (rate(linkpulse_gpu_nvlink_errors_total{kind=~"recovery_failed|uncorrected"}[30m])) * 1800 > 0

  - name: linkpulse-nvlink-errors
    rules:
      # `for` outlasts the first window, so one burst is not enough.
      - alert: LinkpulseNvlinkErrors
        expr: |
          sum by (cluster, instance, node, device) (rate(linkpulse_gpu_nvlink_errors_total{kind=~"crc|replay|packet|symbol|corrected"}[10m])) * 600 > 100
          or device:linkpulse_nvlink_failed_recoveries:increase30m
          or max by (cluster, instance, node, device) (linkpulse_gpu_nvlink_bit_error_ratio > 1e-12)
        for: 15m
        labels:
          severity: warning
          node: "{{ or $labels.node $labels.instance }}"
          cause: nvlink_errors
        annotations:
          summary: NVLinks are accumulating errors.
          description: >-
            The NVLink error counters of {{ $labels.device }} on {{ or $labels.node $labels.instance }} keep rising,
            or a link's bit error ratio is high.
          runbook_url: alerts/runbooks.md#linkpulsenvlinkerrors

  - name: linkpulse-port-integrity
    rules:
      - record: port:linkpulse_rdma_errors:excess_30m
        expr: |
          rate(linkpulse_rdma_port_errors_total{counter=~"local_link_integrity_errors|excessive_buffer_overrun_errors"}[30m]) * 1800 > 0

  # The node decides whether a port has errors. These rules only name the counter, where routes and silences can match it.
  - name: linkpulse-port-errors
    rules:
      - record: port:linkpulse_port_errors:held
        expr: |
          group by (cluster, instance, node, device, port, cause) (
            label_replace(
              label_replace(
                instance:linkpulse_finding:held{cause="port_errors"} unless on (cluster, instance, device) port:linkpulse_bad_switch:member,
                "port", "$1", "device", ".*:(.*)"
              ),
              "device", "$1", "device", "(.*):.*"
            )
          )

      # A counter stays named for as long as the finding, so that the alert's labels do not change.
      - record: counter:linkpulse_port_errors:held
        expr: |
          group by (cluster, instance, node, device, port, counter) (
            counter:linkpulse_port_errors:held
            or port:linkpulse_rdma_errors:excess_30m
            or rate(linkpulse_rdma_port_errors_total{counter="symbol_error"}[30m]) * 1800 > 60
            or rate(linkpulse_rdma_port_errors_total{counter="link_error_recovery"}[10m]) * 600 > 50
            or rate(linkpulse_rdma_port_errors_total{counter="port_rcv_errors"}[10m]) > 10
          )
          and on (cluster, instance, device, port) port:linkpulse_port_errors:held

      - alert: LinkpulsePortErrors
        expr: |
          label_replace(counter:linkpulse_port_errors:held, "cause", "$1", "counter", "(.*)")
          or on (cluster, instance, device, port) port:linkpulse_port_errors:held
        for: 5m
        labels:
          severity: warning
          node: "{{ or $labels.node $labels.instance }}"
        annotations:
          summary: An RDMA port is accumulating errors.
          description: >-
            Port {{ $labels.device }}:{{ $labels.port }} of {{ or $labels.node $labels.instance }} counts more errors
            than a good link does.
          runbook_url: alerts/runbooks.md#linkpulseporterrors

  # `switch` is a port's switch. Where that is unknown, `rail` stands in: the port's name, which is the same on all nodes.
  - name: linkpulse-fabric-ports
    rules:
      # A port that is down cannot read its switch, so it keeps the last one. Ports are forgotten once an exporter
      # has taken its inventory and lists none.
      - record: port:linkpulse_fabric_port:held
        expr: |
          topk by (cluster, instance, target) (1, group by (cluster, instance, node, target, switch, switch_port, rail) (
            linkpulse_rdma_fabric_port_info{switch!=""}
            or on (cluster, instance, target) (
              port:linkpulse_fabric_port:held
              and on (cluster, instance) (
                linkpulse_rdma_fabric_port_info
                or instance:linkpulse_node:held unless on (cluster, instance) linkpulse_probe_runs_total{probe="topology"} > 0
              )
            )
            or on (cluster, instance, target) label_replace(linkpulse_rdma_fabric_port_info{switch=""}, "rail", "$1", "target", "(.*)")
          ))

      - record: switch:linkpulse_fabric_nodes:count
        expr: count by (cluster, switch, rail) (group by (cluster, instance, switch, rail) (port:linkpulse_fabric_port:held))

      # For the fabric dashboard, which would otherwise read every port at every step.
      - record: switch:linkpulse_fabric_loss_ratio:mean
        expr: |
          avg by (cluster, switch, rail) (linkpulse_rdma_fabric_loss_ratio * on (cluster, instance, target) group_left (switch, rail) port:linkpulse_fabric_port:held)

      - record: switch:linkpulse_fabric_round_trip_seconds:median
        expr: |
          quantile by (cluster, switch, rail) (
            0.5, linkpulse_rdma_fabric_round_trip_seconds * on (cluster, instance, target) group_left (switch, rail) port:linkpulse_fabric_port:held
          )

      - record: switch:linkpulse_fabric_baseline_ratio:median
        expr: |
          quantile by (cluster, switch, rail) (
            0.5,
            min by (cluster, instance, target) (linkpulse_rdma_fabric_baseline_ratio)
            * on (cluster, instance, target) group_left (switch, rail) port:linkpulse_fabric_port:held
          )

  - name: linkpulse-fabric
    rules:
      - record: adapter:linkpulse_fabric_finding:fault
        expr: |
          label_replace(
            instance:linkpulse_finding:held{level="fault", cause=~"(lossy|slow)_(adapter|cable)"}, "adapter", "$1", "device", "([^:]*).*"
          )

      # One series an adapter, which keeps its first labels: a cause that sharpened, or a second one, would page again.
      # An adapter whose `rdma_loopback` is already degraded has paged as LinkpulseLinkDegraded, and may be
      # first to show the repair.
      - record: adapter:linkpulse_fabric_fault:held
        expr: |
          adapter:linkpulse_fabric_fault:held and on (cluster, instance, adapter) adapter:linkpulse_fabric_finding:fault
          or on (cluster, instance, adapter) topk by (cluster, instance, adapter) (1,
            label_replace(adapter:linkpulse_fabric_finding:fault{cause=~".*_cable"}, "target", "$1", "device", "(.*)")
            * on (cluster, instance, target) group_left (switch, switch_port) port:linkpulse_fabric_port:held
            or on (cluster, instance, adapter) adapter:linkpulse_fabric_finding:fault{cause=~".*_adapter"}
            * on (cluster, instance, adapter) group_left (target, switch, switch_port) topk by (cluster, instance, adapter) (
              1, label_replace(port:linkpulse_fabric_port:held, "adapter", "$1", "target", "([^:]*).*")
            )
            or on (cluster, instance, adapter) adapter:linkpulse_fabric_finding:fault{cause!="slow_adapter"}
          )
          unless on (cluster, instance, adapter) label_replace(
            linkpulse_degraded{probe="rdma_loopback", measure!="latency"} == 1
            or present_over_time(instance:linkpulse_degraded:held{probe="rdma_loopback", measure!="latency"}[15m]),
            "adapter", "$1", "target", "([^:]*).*"
          )

      # No `for`: the exporter has confirmed the fault with several peers.
      - alert: LinkpulseFabricFault
        expr: |
          max without (level) (adapter:linkpulse_fabric_fault:held)
        labels:
          severity: critical
          node: "{{ or $labels.node $labels.instance }}"
        annotations:
          summary: An RDMA adapter or its cable loses packets, or is slow.
          description: *page
          runbook_url: alerts/runbooks.md#linkpulsefabricfault

      # The findings that a bad switch can cause, each with its port's switch. A cable that is a node's fault is not one.
      - record: port:linkpulse_fabric_trouble:info
        expr: |
          group by (cluster, instance, node, device, target, cause) (label_replace(
            instance:linkpulse_finding:held{level="warning", cause=~"switch_trouble|path_trouble|lossy_cable|slow_cable"}
            or instance:linkpulse_finding:held{cause=~"port_(down|errors|flapping)"},
            "target", "$1", "device", "(.*)"
          ))
          * on (cluster, instance, target) group_left (switch, switch_port, rail) port:linkpulse_fabric_port:held

      - record: switch:linkpulse_troubled_nodes:count
        expr: count by (cluster, switch, rail) (group by (cluster, instance, switch, rail) (port:linkpulse_fabric_trouble:info))

      # A switch is bad once two nodes blame it, or the probe warns on three of its nodes. Any trouble counts on a
      # quarter of its nodes, or on twelve: a rail of a large fleet has many switches, and always a few bad cables.
      # Findings end at different times, so it stays bad until most of them have.
      - record: switch:linkpulse_bad_switch:nodes
        expr: |
          switch:linkpulse_troubled_nodes:count and (
            count by (cluster, switch, rail) (group by (cluster, instance, switch, rail) (port:linkpulse_fabric_trouble:info{cause="switch_trouble"})) >= 2
            or count by (cluster, switch) (group by (cluster, instance, switch) (port:linkpulse_fabric_trouble:info{switch!="", cause!~"port_.*"})) >= 3
            or switch:linkpulse_troubled_nodes:count >= 3 >= switch:linkpulse_fabric_nodes:count / 4
            or switch:linkpulse_troubled_nodes:count >= 12
            or switch:linkpulse_troubled_nodes:count >= 2 > max_over_time(switch:linkpulse_bad_switch:nodes[2h]) / 4
            and switch:linkpulse_bad_switch:nodes
          )

      # The ports whose own tickets LinkpulseSwitchTrouble replaces.
      - record: port:linkpulse_bad_switch:member
        expr: |
          group by (cluster, instance, device) (port:linkpulse_fabric_trouble:info and on (cluster, switch, rail) switch:linkpulse_bad_switch:nodes)

      # A bad switch is dead if two of its nodes have a port there that is down, or loses most of its datagrams.
      - record: switch:linkpulse_dead_switch:nodes
        expr: |
          switch:linkpulse_bad_switch:nodes and count by (cluster, switch, rail) (group by (cluster, instance, switch, rail) (
            port:linkpulse_fabric_trouble:info{cause="port_down"}
            or port:linkpulse_fabric_trouble:info and on (cluster, instance, target) (
              label_join(linkpulse_rdma_port_state < 4, "target", ":", "device", "port") or linkpulse_rdma_fabric_loss_ratio > 0.5
            )
          )) >= 2

      - alert: LinkpulseSwitchDown
        expr: |
          switch:linkpulse_dead_switch:nodes
        for: 2m
        labels:
          severity: critical
          node: switch
          device: "{{ or $labels.switch $labels.rail }}"
          cause: switch_trouble
        annotations:
          summary: Several nodes' ports on one switch are down.
          description: &switch >-
            {{ $ports := printf "port:linkpulse_fabric_trouble:info{cluster=%q, switch=%q, rail=%q}" $labels.cluster (or $labels.switch "") (or $labels.rail "") -}}
            Ports of {{ $value }} nodes are bad on
            {{ if $labels.switch }}switch {{ $labels.switch }}{{ else }}rail {{ $labels.rail }}, whose switches are unknown{{ end }}.
            {{ range printf "topk(10, %s)" $ports | query | sortByLabel "instance" -}}
            Found {{ .Labels.cause }} on {{ .Labels.device }} of {{ or .Labels.node .Labels.instance }}
            {{- with .Labels.switch_port }}, at port {{ . }}{{ end }}. {{ end }}
          runbook_url: alerts/runbooks.md#linkpulseswitchdown

      - alert: LinkpulseSwitchTrouble
        expr: |
          switch:linkpulse_bad_switch:nodes unless switch:linkpulse_dead_switch:nodes
        for: 2m
        labels:
          severity: warning
          node: switch
          device: "{{ or $labels.switch $labels.rail }}"
          cause: switch_trouble
        annotations:
          summary: Several nodes' ports on one switch are bad.
          description: *switch
          runbook_url: alerts/runbooks.md#linkpulseswitchtrouble

      # `for` gives the other nodes of a bad switch time to confirm theirs.
      - alert: LinkpulseFabricPathBad
        expr: |
          max without (level) (
            instance:linkpulse_finding:held{level="warning", cause=~"switch_trouble|path_trouble|lossy_cable|slow_cable"}
          )
          unless on (cluster, instance, device) port:linkpulse_bad_switch:member
        for: 15m
        labels:
          severity: warning
          node: "{{ or $labels.node $labels.instance }}"
        annotations:
          summary: A port loses packets or is slow, and the part to blame is not certain.
          description: >-
            {{ $labels.cause }} on {{ $labels.device }} of {{ or $labels.node $labels.instance }}.
            {{ range printf "port:linkpulse_fabric_port:held{cluster=%q, instance=%q, target=%q, switch!=''}" $labels.cluster $labels.instance $labels.device | query -}}
            Its cable goes to port {{ .Labels.switch_port }} of switch {{ .Labels.switch }}.{{ end }}
          runbook_url: alerts/runbooks.md#linkpulsefabricpathbad

      # It has no `for`, so it must come after the members in their group.
      - alert: LinkpulsePortFlapping
        expr: |
          max without (level) (instance:linkpulse_finding:held{cause="port_flapping"})
          unless on (cluster, instance, device) port:linkpulse_bad_switch:member
        labels:
          severity: warning
          node: "{{ or $labels.node $labels.instance }}"
        annotations:
          summary: An RDMA port keeps going down.
          description: >-
            Port {{ $labels.device }} of {{ or $labels.node $labels.instance }} has gone down
            three times within an hour.
          runbook_url: alerts/runbooks.md#linkpulseportflapping

      - alert: LinkpulsePortCongested
        expr: |
          max without (level) (instance:linkpulse_finding:held{cause="port_congested"})
          unless on (cluster, instance, device) port:linkpulse_bad_switch:member
        for: 6h
        labels:
          severity: warning
          node: "{{ or $labels.node $labels.instance }}"
        annotations:
          summary: A busy port keeps losing packets.
          description: >-
            Port {{ $labels.device }} of {{ or $labels.node $labels.instance }} has lost packets for six hours,
            only beside other traffic and without physical errors.
          runbook_url: alerts/runbooks.md#linkpulseportcongested

  - name: linkpulse-fabric-peers
    rules:
      # A port that is down meets nobody, and has an alert of its own.
      - record: instance:linkpulse_fabric_peers:max
        expr: |
          max by (cluster, instance, node) (
            linkpulse_rdma_fabric_peers unless on (cluster, instance, target) port:linkpulse_fabric_trouble:info{cause=~"port_down|switch_trouble"}
          )
          unless on (cluster, instance) instance:linkpulse_maintenance:held
          or on (cluster, instance) (
            instance:linkpulse_fabric_peers:max
            unless on (cluster, instance) linkpulse_build_info
            and on (cluster, instance) instance:linkpulse_node:held
          )

      - alert: LinkpulseFleetWithoutPeers
        expr: |
          count by (cluster) (instance:linkpulse_fabric_peers:max == 0) >= 2 > count by (cluster) (instance:linkpulse_fabric_peers:max) / 2
        for: 30m
        labels:
          severity: warning
          node: fleet
          device: fleet
          cause: no_peers
        annotations:
          summary: Most nodes meet no peer, so the fabric is not probed.
          description: >-
            The ports of {{ $value }} nodes have met no peer for half an hour.
          runbook_url: alerts/runbooks.md#linkpulsefleetwithoutpeers

      - alert: LinkpulseNodeWithoutPeers
        expr: |
          instance:linkpulse_fabric_peers:max == 0
          unless on (cluster) ALERTS{alertname="LinkpulseFleetWithoutPeers"}
        for: 1h
        labels:
          severity: warning
          node: "{{ or $labels.node $labels.instance }}"
          device: node
          cause: no_peers
        annotations:
          summary: A node meets no peer, so its cables are not probed.
          description: >-
            No port of {{ or $labels.node $labels.instance }} has met a peer for an hour.
          runbook_url: alerts/runbooks.md#linkpulsenodewithoutpeers

  - name: linkpulse-knem
    rules:
      # Other rejections are a program's own mistakes.
      - alert: LinkpulseKnemFailures
        expr: |
          label_replace(
            sum by (cluster, instance, node) (rate(linkpulse_knem_requests_failed_total[30m])) * 1800 > 0
            or sum by (cluster, instance, node) (rate(linkpulse_knem_requests_rejected_total{reason=~".*(memory|pin).*"}[30m])) * 1800 > 0,
            "cause", "knem_requests_failing", "", ""
          )
          or max by (cluster, instance, node, cause) (instance:linkpulse_finding:held{cause="knem_missing"})
        for: 10m
        labels:
          severity: warning
          node: "{{ or $labels.node $labels.instance }}"
          device: knem
        annotations:
          summary: knem copies fail, or the module is gone.
          description: >-
            {{ $labels.cause }} on {{ or $labels.node $labels.instance }}. MPI jobs fall back
            to slower copies, or abort.
          runbook_url: alerts/runbooks.md#linkpulseknemfailures

  - name: linkpulse-coverage
    rules:
      # 0 healthy, 1 unknown, 2 problem. A node whose exporter is away is not healthy.
      - record: node:linkpulse_status:code
        expr: |
          max by (cluster, instance) (
            linkpulse_status{status="problem"} * 2 or linkpulse_status{status="unknown"}
          ) * on (cluster, instance) group_right () instance:linkpulse_node:held
          or 2 * instance:linkpulse_node:held and on (cluster, instance) instance:linkpulse_finding:held{level="fault"} unless on (cluster, instance) linkpulse_status
          or instance:linkpulse_node:held unless on (cluster, instance) linkpulse_status

      - record: node:linkpulse_unmeasured:seconds
        expr: |
          (time() - min by (cluster, instance) (linkpulse_unmeasured_since_timestamp_seconds{probe=~"allreduce|pcie"}))
          * on (cluster, instance) group_right () instance:linkpulse_node:held

      - record: class:linkpulse_measurable:count
        expr: count by (cluster, hardware_class) (node:linkpulse_unmeasured:seconds)

      - record: class:linkpulse_measured_in_1h:count
        expr: sum by (cluster, hardware_class) (node:linkpulse_unmeasured:seconds < bool 3600)

      - record: class:linkpulse_measured_in_1d:count
        expr: sum by (cluster, hardware_class) (node:linkpulse_unmeasured:seconds < bool 86400)

      # The kinds left out have alerts of their own.
      - alert: LinkpulseTopologyDrift
        expr: |
          max by (cluster, instance, node, device, kind) (last_over_time(linkpulse_topology_drift{kind!~"missing|nvlinks|pcie_link|port_rate"}[10m]))
        for: 30m
        labels:
          severity: warning
          node: "{{ or $labels.node $labels.instance }}"
          cause: "drift_{{ $labels.kind }}"
        annotations:
          summary: The node differs from its accepted topology.
          description: >-
            {{ $labels.device }} of {{ or $labels.node $labels.instance }} has changed: {{ $labels.kind }}.
          runbook_url: alerts/runbooks.md#linkpulsetopologydrift

      - alert: LinkpulseProbeHung
        expr: |
          group by (cluster, instance, node, target) (last_over_time(linkpulse_probe_last_outcome{reason="worker_stuck"}[5m]))
        for: 10m
        labels:
          severity: warning
          node: "{{ or $labels.node $labels.instance }}"
          device: "{{ $labels.target }}"
          cause: worker_stuck
        annotations:
          summary: A probe is blocked in the kernel and cannot be killed.
          description: >-
            A worker on {{ $labels.target }} of {{ or $labels.node $labels.instance }} has outlived SIGKILL.
          runbook_url: alerts/runbooks.md#linkpulseprobehung

      - alert: LinkpulseNodeUnmeasured
        expr: |
          max by (cluster, instance, node) (node:linkpulse_unmeasured:seconds) > 7 * 86400
          unless on (cluster, instance) linkpulse_probe_last_outcome{reason=~"mig_enabled|exclusive_mode|confidential_computing|virtual_gpu"}
        labels:
          severity: warning
          node: "{{ or $labels.node $labels.instance }}"
          device: node
          cause: unmeasured
        annotations:
          summary: A node has not been measured for a week.
          description: >-
            A GPU probe of {{ or $labels.node $labels.instance }} has had no turn for
            {{ $value | humanizeDuration }}.
          runbook_url: alerts/runbooks.md#linkpulsenodeunmeasured

      - alert: LinkpulseCannotMeasure
        expr: |
          group by (cluster, instance, node, reason) (linkpulse_probe_last_outcome{
            reason=~"driver_missing|library_missing|gpu_state_unknown|system_error|worker_broken|memory_limit", probe!="import"
          })
          unless on (cluster, instance) linkpulse_pauses{kind="maintenance"} > 0
        for: 2h
        labels:
          severity: warning
          node: "{{ or $labels.node $labels.instance }}"
          device: node
          cause: "{{ $labels.reason }}"
        annotations:
          summary: Something other than a job keeps probes from running.
          description: >-
            Probes of {{ or $labels.node $labels.instance }} have not measured for two hours: {{ $labels.reason }}.
          runbook_url: alerts/runbooks.md#linkpulsecannotmeasure

      - alert: LinkpulseStateNotStored
        expr: |
          group by (cluster, instance, node) (linkpulse_state_persistent == 0 or linkpulse_state_damaged_files > 0)
        for: 30m
        labels:
          severity: warning
          node: "{{ or $labels.node $labels.instance }}"
          device: node
          cause: state
        annotations:
          summary: Baselines are not being stored, or were lost.
          description: >-
            The state directory of {{ or $labels.node $labels.instance }} cannot be written, or had a damaged file.
          runbook_url: alerts/runbooks.md#linkpulsestatenotstored

      - alert: LinkpulseConditionNotWritten
        expr: |
          group by (cluster, instance, node) (linkpulse_node_condition_write_failing == 1)
        for: 30m
        labels:
          severity: warning
          node: "{{ or $labels.node $labels.instance }}"
          device: node
          cause: condition
        annotations:
          summary: The Node's condition cannot be written.
          description: >-
            The exporter of {{ or $labels.node $labels.instance }} cannot write its condition, so a problem there gets no taint.
          runbook_url: alerts/runbooks.md#linkpulseconditionnotwritten

      # A pool that has scaled to zero wants no exporter.
      - alert: LinkpulseExporterDown
        expr: |
          group by (cluster, instance, node) (up{job=~".*linkpulse.*"} == 0 or up{app_kubernetes_io_name="linkpulse"} == 0)
          or label_replace(
            absent(linkpulse_build_info)
            unless on () (up{job=~".*linkpulse.*"} or up{app_kubernetes_io_name="linkpulse"})
            unless on () max(kube_daemonset_status_desired_number_scheduled{daemonset=~".*linkpulse.*"}) == 0,
            "node", "fleet", "", ""
          )
        for: 30m
        labels:
          severity: warning
          node: "{{ or $labels.node $labels.instance }}"
          device: node
          cause: exporter_down
        annotations:
          summary: The exporter does not answer.
          description: >-
            linkpulse on {{ or $labels.node $labels.instance }} has not been scraped for half an hour.
          runbook_url: alerts/runbooks.md#linkpulseexporterdown

  # `group` is the same on all nodes of a job. An alert that blames none of them has the node "job".
  - name: linkpulse-jobs
    rules:
      # The join from a job's series to its group. `topk` keeps it one to one when a workload starts a second job.
      - record: workload:linkpulse_job:info
        expr: |
          topk by (cluster, instance, workload) (1, group by (cluster, instance, node, workload, group) (linkpulse_job_info{state!="ended"}))

      - record: communicator:linkpulse_job_collective:seconds
        expr: |
          max by (cluster, instance, workload, communicator) (linkpulse_job_collective_seconds)
          * on (cluster, instance, workload) group_left (node, group) workload:linkpulse_job:info

      # The mean of the other nodes' times, less this node's. The late node waits for nobody, so its time is shortest.
      - record: communicator:linkpulse_job_lateness:seconds
        expr: |
          (sum by (cluster, group, communicator) (communicator:linkpulse_job_collective:seconds)
            - on (cluster, group, communicator) group_right () communicator:linkpulse_job_collective:seconds)
          / on (cluster, group, communicator) group_left () (count by (cluster, group, communicator) (communicator:linkpulse_job_collective:seconds) - 1 > 0)
          - communicator:linkpulse_job_collective:seconds

      - record: workload:linkpulse_job_late_node:seconds
        expr: |
          max without (communicator) (
            communicator:linkpulse_job_lateness:seconds >= 0.001 >= communicator:linkpulse_job_collective:seconds / 4
          )

      # No node can confirm this alone, so `for` does. A job that pauses keeps its last window's times, which
      # neither start an alert nor end one.
      - alert: LinkpulseJobNodeLate
        expr: |
          workload:linkpulse_job_late_node:seconds
          and on (cluster, group) (
            present_over_time(linkpulse_job_info{state="active"}[3m]) or ALERTS{alertname="LinkpulseJobNodeLate", alertstate="firing"}
          )
        for: 5m
        labels:
          severity: warning
          node: "{{ or $labels.node $labels.instance }}"
          device: node
          cause: job_node_late
        annotations:
          summary: A job's other nodes keep waiting for this one.
          description: >-
            {{ $labels.workload }} on {{ or $labels.node $labels.instance }} reaches its collectives
            {{ $value | humanizeDuration }} after the job's other nodes.
            {{ range printf "instance:linkpulse_finding:held{cluster=%q, instance=%q, level=~'fault|warning'}" $labels.cluster $labels.instance | query | sortByLabel "cause" -}}
            Found {{ .Labels.cause }} on {{ .Labels.device }}. {{ end }}
          runbook_url: alerts/runbooks.md#linkpulsejobnodelate

      - alert: LinkpulseJobRankLate
        expr: |
          group by (cluster, instance, node, workload, group, cause, device, rank) (linkpulse_job_finding{cause="job_rank_late"})
        for: 1m
        labels:
          severity: warning
          node: "{{ or $labels.node $labels.instance }}"
        annotations:
          summary: A job's other GPUs on a node keep waiting for this one.
          description: >-
            Rank {{ $labels.rank }} of {{ $labels.workload }}, on GPU {{ $labels.device }} of
            {{ or $labels.node $labels.instance }}, reaches its collectives after the node's other ranks.
            {{ range printf "instance:linkpulse_finding:held{cluster=%q, instance=%q, level=~'fault|warning'}" $labels.cluster $labels.instance | query | sortByLabel "cause" -}}
            Found {{ .Labels.cause }} on {{ .Labels.device }}. {{ end }}
          runbook_url: alerts/runbooks.md#linkpulsejobranklate

      # A late node makes the others read slow, and its alert replaces this one. It counts once it has been late for
      # longer than one window, and for five minutes more, since the others take three windows to clear.
      - alert: LinkpulseJobSlow
        expr: |
          count by (cluster, group, cause) (group by (cluster, instance, group, cause) (linkpulse_job_finding{cause="job_slow"}))
          unless on (cluster, group) present_over_time(
            (workload:linkpulse_job_late_node:seconds and workload:linkpulse_job_late_node:seconds offset 90s)[5m:15s]
          )
        for: 1m
        labels:
          severity: warning
          node: job
          device: job
        annotations:
          summary: A job's bus bandwidth is below its baseline.
          description: >-
            {{ $nodes := printf "workload:linkpulse_job:info{cluster=%q, group=%q}" $labels.cluster $labels.group -}}
            {{ $lowest := printf "bottomk(1, linkpulse_job_baseline_ratio and on (cluster, instance, workload) %s)" $nodes -}}
            The job is slow on {{ $value }} of its nodes.
            {{ range query $lowest -}}
            {{ .Labels.collective }} of {{ .Labels.size_bytes | humanize1024 }}B in {{ .Labels.workload }} on
            {{ or .Labels.node .Labels.instance }} is at {{ .Value | humanizePercentage }} of its baseline{{ end -}}
            {{ range printf "linkpulse_job_bus_bandwidth_bytes_per_second and %s" $lowest | query }}: {{ .Value | humanize }}B/s{{ end -}}
            {{ range printf "linkpulse_job_bus_bandwidth_bytes_per_second / %s" $lowest | query }} against {{ .Value | humanize }}B/s{{ end }}.
            {{ range printf "topk(10, (2 * instance:linkpulse_finding:held{level='fault'} or instance:linkpulse_finding:held{level='warning'}) and on (cluster, instance) %s)" $nodes | query -}}
            Found {{ .Labels.cause }} on {{ .Labels.device }} of {{ or .Labels.node .Labels.instance }}.
            {{ else }}Its nodes have no finding of their own.{{ end }}
          runbook_url: alerts/runbooks.md#linkpulsejobslow

      # It names the absent rank, or else the node that makes no calls, or else the job. A node cannot see that
      # another one is writing a checkpoint, and its finding outlasts the wait, so the states decide when it fires.
      - alert: LinkpulseJobHung
        expr: |
          (
            group by (cluster, instance, node, workload, group, device, rank) (linkpulse_job_finding{cause="job_hung", rank!=""})
            or on (cluster, group) group by (cluster, instance, node, workload, group) (linkpulse_job_info{state="quiet"})
            or on (cluster, group) group by (cluster, group) (linkpulse_job_finding{cause="job_hung"})
          )
          and on (cluster, group) linkpulse_job_info{state="hung"}
          unless on (cluster, group) linkpulse_job_info{state="checkpointing"}
        for: 1m
        labels:
          severity: warning
          node: '{{ or $labels.node $labels.instance "job" }}'
          device: '{{ if $labels.rank }}{{ $labels.device }}{{ else if $labels.instance }}node{{ else }}job{{ end }}'
          cause: job_hung
        annotations:
          summary: A job waits in a collective that does not end.
          description: >-
            {{ if $labels.rank -}}
            Rank {{ $labels.rank }} of {{ $labels.workload }}, on GPU {{ $labels.device }} of
            {{ or $labels.node $labels.instance }}, has not arrived at a collective in which other ranks wait.
            {{- else if $labels.instance -}}
            {{ $labels.workload }} on {{ or $labels.node $labels.instance }} has not arrived at a collective
            in which other nodes wait.
            {{- else -}}
            {{ with printf "linkpulse_job_info{cluster=%q, group=%q, state='hung'}" $labels.cluster $labels.group | query -}}
            {{ . | sortByLabel "workload" | first | label "workload" }} waits in a collective on {{ len . }} of the job's nodes.
            {{ end }}No watched rank is absent.
            {{- end }}
          runbook_url: alerts/runbooks.md#linkpulsejobhung
