# For `promtool test rules`.
rule_files: [../../packaging/monitoring/alerts.yml]
tests:
  - name: a link that had a peer goes down, and an empty port is no alert
    interval: 1m
    input_series:
      - series: qpzero_port_link_info{node_guid="1",node="leaf",port="3",peer_guid="2",peer="host",peer_port="1"}
        values: 1x20
      - series: qpzero_port_physical_state{node_guid="1",node="leaf",port="3"}
        values: 5x4 2x15
      - series: qpzero_port_link_info{node_guid="1",node="leaf",port="4"}
        values: 1x20
      - series: qpzero_port_physical_state{node_guid="1",node="leaf",port="4"}
        values: 2x20
    alert_rule_test:
      - {eval_time: 8m, alertname: InfinibandLinkDown}
      - eval_time: 11m
        alertname: InfinibandLinkDown
        exp_alerts:
          - exp_labels: {severity: warning, node_guid: 1, node: leaf, port: 3, peer_guid: 2, peer: host, peer_port: 1}
            exp_annotations:
              summary: leaf[3] has lost its link to host[1]
              description: If it is gone for good, reload the monitor.

  - name: a failover is no alert, but the loss of both managers is
    interval: 1m
    input_series:
      - series: qpzero_sm_role{instance="a",port="p",role="master"}
        values: 1x4 stale
      - series: qpzero_sm_role{instance="b",port="p",role="master"}
        values: 0x5 1x4 stale
    alert_rule_test:
      - {eval_time: 9m, alertname: InfinibandNoMaster}
      - {eval_time: 9m, alertname: InfinibandManyMasters}
      - eval_time: 15m
        alertname: InfinibandNoMaster
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: None of the subnet managers that Prometheus knows is master}

  - name: a link that retrains slower is an alert, and one that is down is another
    interval: 1m
    input_series:
      - series: qpzero_port_rate_bytes_per_second{node="leaf",port="1"}
        values: 700x3 175x10
      - series: qpzero_port_rate_bytes_per_second{node="leaf",port="2"}
        values: 700x3 0x10
    alert_rule_test:
      - eval_time: 12m
        alertname: InfinibandLinkSlower
        exp_alerts:
          - exp_labels: {severity: warning, node: leaf, port: 1}
            exp_annotations: {summary: "leaf[1] has come back at a lower rate"}
