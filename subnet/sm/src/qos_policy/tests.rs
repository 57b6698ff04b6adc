use super::*;

const POLICY: &str = "
qos-ulps
    default : 0
    sdp, port-num 30000, 100-200 : 1
    sdp : 2
    rds : 3
    iser : 4
    IPoIB, pkey 0x8001 : 5
    srp, target-port-guid 0x50 : 6
    any, source-target-port-guid 0x60-0x61 : 7
end-qos-ulps
port-groups
    port-group
        name: Storage Targets
        use: anything: at all
        port-guid: 0x10,
                   0x20-0x2f
        port-name: vs1 HCA-1/P2
    end-port-group
    port-group
        name: Tenants
        partition: Blue
        node-type: ROUTER, self
    end-port-group
end-port-groups
qos-levels
    qos-level
        name: Slow
        sl: 8
        mtu-limit: 3
    end-qos-level
end-qos-levels
qos-match-rules
    qos-match-rule
        source: Tenants
        destination: storage targets
        qos-level-name: Slow
    end-qos-match-rule
    qos-match-rule
        qos-class: 7-9,11
        qos-level-name: slow
    end-qos-match-rule
end-qos-match-rules
";

fn host(guid: u64) -> End<'static> {
    End {
        guid,
        kind: NodeKind::Adapter,
        is_manager: false,
        description: b"vs1 HCA-1\0\0",
        number: 1,
        p_keys: &[0xffff],
    }
}

fn sl(asked: Criteria, source: End, destination: End) -> u8 {
    let partitions = Partitions::parse("", "Blue=0x22: ALL;").unwrap();
    let policy = QosPolicy::parse("q.conf", POLICY).unwrap();
    policy.level(asked, &source, &destination, &partitions).sl.unwrap()
}

#[test]
fn protocols_match_by_service_id_p_key_and_guid() {
    let service = |id| sl(Criteria { service_id: Some(id), ..Criteria::default() }, host(1), host(2));
    assert_eq!([0x17530, 0x10064, 0x10001, 0x010648ca, 0x01060cbc, 7].map(service), [1, 1, 2, 3, 4, 0]);
    let keyed = |key| sl(Criteria { p_key: Some(key), ..Criteria::default() }, host(1), host(2));
    assert_eq!([0x0001, 0x8001, 0xffff].map(keyed), [5, 5, 0]);
    let between = |(from, to)| sl(Criteria::default(), host(from), host(to));
    assert_eq!([(1, 0x50), (0x50, 1), (0x60, 1), (1, 0x61)].map(between), [6, 0, 7, 7]);
}

#[test]
fn full_rules_need_every_criterion_and_come_before_protocols() {
    let tenant = || End { p_keys: &[0x7fff, 0x0022], ..host(1) };
    let any = Criteria::default();
    assert_eq!(sl(any, tenant(), host(0x2a)), 8);
    assert_eq!(sl(any, tenant(), End { number: 2, ..host(3) }), 8);
    assert_eq!(sl(any, End { is_manager: true, ..host(1) }, host(0x10)), 8);
    assert_eq!(sl(any, tenant(), host(3)), 0);
    assert_eq!(sl(any, host(1), host(0x10)), 0);
    assert_eq!(sl(Criteria { qos_class: Some(11), ..any }, host(1), host(0x50)), 8);
}

#[test]
fn faults_name_their_line_and_cause() {
    for (from, to, line, cause) in [
        ("rds : 3", "rds : 16", 6, "0 to 15"),
        ("rds : 3", "nfs : 3", 6, "not a known match"),
        ("    default : 0", "", 1, "DEFAULT"),
        ("mtu-limit: 3", "mtu-limit: 2048", 30, "code"),
        ("mtu-limit: 3", "mtu: 3", 30, "no field"),
        ("source: Tenants", "source: Tenant", 35, "no port-group"),
        ("end-qos-levels", "", 26, "never closed"),
        ("HCA-1/P2", "HCA-1", 18, "port name"),
    ] {
        let fault = QosPolicy::parse("q.conf", &POLICY.replace(from, to)).unwrap_err();
        assert!(fault.line == line && fault.message.contains(cause), "{to}: {fault}");
    }
}

#[test]
fn no_damage_panics_the_reader() {
    let mut random = fastrand::Rng::with_seed(2);
    let refused = (0..3_000).filter(|_| {
        let mut text = POLICY.to_owned();
        let at = random.usize(..text.len() - 8);
        text.replace_range(at..at + random.usize(..8), ["", ",", ":", "-", "é", "\n"][random.usize(..6)]);
        QosPolicy::parse("q.conf", &text).is_err()
    });
    assert!(refused.count() > 1_000);
}
