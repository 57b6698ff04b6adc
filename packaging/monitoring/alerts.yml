# Prometheus alert rules for `qpzero monitor` and qpzero's subnet manager.
# With several fabrics, give the targets of each a label named `fabric`.
groups:
  - name: qpzero-links
    rules:
      - alert: InfinibandScrapeIncomplete
        expr: qpzero_scrape_complete == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot read every port"
          description: Run qpzero doctor. If all nodes answer, raise the monitor's --deadline.
      - alert: InfinibandNodeSilent
        expr: max without (port) (qpzero_port_answered) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} does not answer"
          description: If it is gone for good, reload the monitor.
      - alert: InfinibandLinkDown
        expr: |
          qpzero_port_link_info{peer_guid!=""}
            and on (instance, node_guid, port) qpzero_port_physical_state != 5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }}[{{ $labels.port }}] has lost its link to {{ $labels.peer }}[{{ $labels.peer_port }}]"
          description: If it is gone for good, reload the monitor.
      - alert: InfinibandLinkNotActive
        expr: qpzero_port_state != 4 and qpzero_port_physical_state == 5
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }}[{{ $labels.port }}] has a link that no subnet manager has made Active"
      - alert: InfinibandLinkFlapping
        expr: increase(qpzero_port_link_flaps_total[15m]) >= 4
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }}[{{ $labels.port }}] keeps going down"
      - alert: InfinibandLinkSlower
        expr: 0 < qpzero_port_rate_bytes_per_second < max_over_time(qpzero_port_rate_bytes_per_second[6h])
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }}[{{ $labels.port }}] has come back at a lower rate"
      - alert: InfinibandLinkErrors
        expr: |
          increase(qpzero_port_symbol_errors_total[1h]) > 120
            or increase(qpzero_port_receive_errors_total[1h]) > 10
            or increase(qpzero_port_link_error_recoveries_total[1h]) > 10
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }}[{{ $labels.port }}] counts errors"
          description: Clean and reseat the cable, then swap it.
      - alert: InfinibandPacketsDiscarded
        expr: rate(qpzero_port_transmit_discards_total[5m]) > 1 and qpzero_port_state == 4
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }}[{{ $labels.port }}] drops packets"
      - alert: InfinibandLinkBlocked
        expr: rate(qpzero_port_transmit_wait_total[5m]) > 1e7
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.node }}[{{ $labels.port }}] waits much to send"
          description: qpzero top shows where the congestion is.
      - alert: InfinibandCounterSaturated
        expr: qpzero_port_counter_saturated
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.counter }} of {{ $labels.node }}[{{ $labels.port }}] has stopped counting"
          description: qpzero doctor gives the command that clears it.

  - name: qpzero-hardware
    rules:
      - alert: InfinibandCableWarning
        expr: qpzero_cable_alarm == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.quantity }} of the module in {{ $labels.node }}[{{ $labels.port }}] is beyond its warning threshold"
      - alert: InfinibandCableAlarm
        expr: qpzero_cable_alarm == 2
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.quantity }} of the module in {{ $labels.node }}[{{ $labels.port }}] is beyond its alarm threshold"
      - alert: InfinibandDeviceHot
        expr: qpzero_node_temperature_celsius > qpzero_node_temperature_limit_celsius - 10
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }} is at {{ $value }} °C, near or above its limit"
      - alert: InfinibandFanSlow
        expr: qpzero_node_fan_too_slow == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Fan {{ $labels.fan }} of {{ $labels.node }} is too slow"
      - alert: InfinibandFirmwareMixed
        expr: count without (version) (count without (node, node_guid) (qpzero_node_firmware_info)) > 1
        for: 1d
        labels: {severity: info}
        annotations:
          summary: "Boards with PSID {{ $labels.psid }} run {{ $value }} firmware versions"
          description: qpzero doctor names the nodes.

  # These stay quiet under another subnet manager, which has no such metrics.
  - name: qpzero-subnet-manager
    rules:
      - alert: InfinibandNoMaster
        expr: |
          count by (fabric) (max_over_time(qpzero_sm_role[1d]))
            unless count by (fabric) (qpzero_sm_role{role="master"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: None of the subnet managers that Prometheus knows is master
      - alert: InfinibandManyMasters
        expr: count by (fabric) (count by (fabric, instance) (qpzero_sm_role{role="master"} == 1)) > 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} hosts are master at once"
          description: The fabric is split, or the managers do not share their keys.
      - alert: InfinibandStandbyLost
        expr: |
          count by (fabric) (avg_over_time(qpzero_sm_role{role="standby"}[1d]) > 0.1)
            unless count by (fabric) (qpzero_sm_role{role="standby"} == 1)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The fabric no longer has a standby manager
      - alert: InfinibandManagerDiscovering
        expr: qpzero_sm_role{role="discovering"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The manager on {{ $labels.instance }} has become neither master nor standby"
      - alert: InfinibandSweepSlow
        expr: qpzero_sm_last_sweep_seconds > 30
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The last sweep on {{ $labels.instance }} took {{ $value | humanizeDuration }}"
      - alert: InfinibandTrapStorm
        expr: rate(qpzero_sm_traps_total[5m]) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The manager on {{ $labels.instance }} gets {{ $value | humanize }} traps a second"
      - alert: InfinibandRoutesUnsettled
        expr: increase(qpzero_sm_moved_routes_total[5m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Routes have been moving for half an hour
      - alert: InfinibandSaBusy
        expr: rate(qpzero_sm_sa_requests_total[5m]) > 10000
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "Subnet administration on {{ $labels.instance }} gets {{ $value | humanize }} requests a second"
      - alert: InfinibandLinksDamped
        expr: qpzero_sm_damped_links > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} flapping links are kept out of the routes"
          description: qpzero ctl status names them.
      - alert: InfinibandLinksInactive
        expr: qpzero_sm_inactive_links > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The manager cannot make {{ $value }} links Active"
          description: qpzero ctl status names them.
      - alert: InfinibandDrainForgotten
        expr: qpzero_sm_drained > 0
        for: 1d
        labels: {severity: info}
        annotations:
          summary: "{{ $value }} switches or links have been drained for a day"
          description: qpzero ctl status names them.
