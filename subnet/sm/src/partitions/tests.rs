use super::*;

fn parse(text: &str) -> Partitions {
    Partitions::parse("p.conf", text).unwrap()
}

fn host_keys(partitions: &Partitions, guid: u64) -> Vec<u16> {
    partitions.keys(guid, NodeKind::Adapter, false, false).as_slice().to_vec()
}

#[test]
fn without_a_file_everyone_is_a_full_member_with_ipoib() {
    let partitions = Partitions::default();
    assert_eq!(host_keys(&partitions, 1), [0xffff]);
    let [group] = partitions.groups() else { panic!("one group") };
    assert_eq!(group.mgid.to_string(), "ff12:401b:ffff::ffff:ffff");
    assert_eq!((group.q_key, group.mtu.code(), group.rate.code()), (0xb1b, 4, 3));
    assert_eq!(parse("# nothing\n").groups(), partitions.groups());
}

#[test]
fn a_file_that_omits_the_default_partition_leaves_only_the_manager_full() {
    for text in ["A=1: 5=full;", "A=1: 5=full; Default=0x7fff: ALL=limited;"] {
        let partitions = parse(text);
        assert_eq!(host_keys(&partitions, 5), [0x7fff, 0x8001]);
        assert_eq!(host_keys(&partitions, 6), [0x7fff]);
        assert_eq!(partitions.keys(6, NodeKind::Adapter, true, false).as_slice(), [0xffff]);
        assert!(partitions.groups().is_empty());
    }
}

#[test]
fn definitions_merge_and_the_last_word_on_a_port_holds() {
    let partitions = parse(
        "Io = 0x80 , defmember=full : 1, 2, 3=limi ; Io = 0x8080 : 2,\n 4\n 5=f;\n\
         Auto: ALL_SWITCHES=full, 1; Auto: 2; 0x300: 1=full, ALL_CAS;",
    );
    assert_eq!(host_keys(&partitions, 1), [0x7fff, 0x0300, 0x0001, 0x8080]);
    assert_eq!(host_keys(&partitions, 2), [0x7fff, 0x0300, 0x0001, 0x0080]);
    assert_eq!(host_keys(&partitions, 3), [0x7fff, 0x0300, 0x0080]);
    assert_eq!(host_keys(&partitions, 5), [0x7fff, 0x0300, 0x8080]);
    assert_eq!(partitions.keys(9, NodeKind::Switch, false, false).as_slice(), [0x7fff, 0x8001]);
    assert_eq!(partitions.name(0x8001), Some("Auto"));
    assert!(partitions.warnings().is_empty());
}

#[test]
fn both_memberships_need_the_option_and_indx0_comes_first() {
    let partitions = parse("A=5, indx0: 1=both; B=2: 1;");
    assert_eq!(host_keys(&partitions, 1), [0x8005, 0x7fff, 0x0002]);
    let both = partitions.keys(1, NodeKind::Adapter, false, true);
    assert_eq!(both.as_slice(), [0x8005, 0x0005, 0x7fff, 0x0002]);
}

#[test]
fn groups_inherit_from_their_partition() {
    let partitions = parse(
        "P=0x12, ipoib, mtu=5, rate=12, sl=3:\n mgid=ff12:601b::16 # MLD\n\
         mgid=ff12::1,sl=1,Q_Key=0xDEADBEEF,mtu=2,scope=5,scope=8\n\
         mgid=ff12:401b::2,rate=3\n mgid=ff12:401b:8001::3\n ALL=full;",
    );
    let groups: Vec<_> = (partitions.groups().iter())
        .map(|g| (g.mgid.to_string(), g.q_key, g.mtu.code(), g.rate.code(), g.sl))
        .collect();
    let expected = [
        ("ff12:401b:8012::ffff:ffff", 0xb1b, 5, 12, None),
        ("ff12:601b:8012::16", 0xb1b, 5, 12, None),
        ("ff15::1", 0xdead_beef, 2, 12, Some(1)),
        ("ff18::1", 0xdead_beef, 2, 12, Some(1)),
    ];
    assert_eq!(groups, expected.map(|(gid, q, m, r, s)| (gid.to_owned(), q, m, r, s)));
    assert_eq!(partitions.warnings().iter().map(|w| w.line).collect::<Vec<_>>(), [4, 5]);
    assert_eq!((partitions.sl(0x8012), host_keys(&partitions, 1)), (3, vec![0x7fff, 0x8012]));
}

#[test]
fn faults_name_their_line_and_cause() {
    for (text, line, cause) in [
        ("A=1: ALL;\nB=2 ALL;", 2, "expected a definition"),
        ("A=1: ALL\nB=2: ALL;", 2, "lack its `;`"),
        ("A=1: ALL; # caf\u{fffd}\nCaf\u{fffd}=2: ALL;", 2, "not UTF-8"),
        ("A=0x10000: ALL;", 1, "P_Key"),
        ("\nA=1, mtu=4096: ALL;", 2, "5 (4096 bytes)"),
        ("A=1, rate=100: ALL;", 1, "16 is 100"),
        ("A=1: 0x12g4;", 1, "not a port GUID"),
        ("A=1: 1=full 2=full;", 1, "comma"),
        ("A=1:\nmgid=fe80::1\n;", 2, "multicast GID"),
    ] {
        let fault = Partitions::parse("p.conf", text).unwrap_err();
        assert!(fault.line == line && fault.message.contains(cause), "{text}: {fault}");
    }
}

#[test]
fn keys_keep_their_indexes() {
    let keys = |keys: &[u16]| PortKeys::new(keys.to_vec());
    let current = [0xffff, 0x8001, 0x8002, 0x8003, 0, 0];
    let wanted = keys(&[0xffff, 0x0003, 0x8001, 0x8009]);
    assert_eq!(wanted.table(&current, 8), [0xffff, 0x8001, 0, 0x0003, 0x8009]);
    assert_eq!(wanted.table(&current, 4), [0xffff, 0x8001, 0x8009, 0x0003]);
    assert_eq!(wanted.table(&[], 2), [0xffff, 0x0003]);
    assert_eq!(wanted.table(&current, 0), [0u16; 0]);
    assert_eq!(keys(&[0x8002, 0x7fff]).table(&current, 8), [0x8002, 0, 0, 0, 0x7fff]);
    assert_eq!(keys(&[0xffff, 0x8001, 1]).table(&[0xffff, 1], 8), [0xffff, 1, 0x8001]);
}

#[test]
fn two_limited_members_cannot_talk() {
    assert_eq!(common_key(&[0x7fff, 0x0001], &[0x7fff, 0x0001]), None);
    assert_eq!(common_key(&[0x7fff, 0x0001], &[0x7fff, 0x8001]), Some(0x0001));
    assert_eq!(common_key(&[0xffff, 0x8001, 0x9000], &[0xffff, 0x8001, 0x9000]), Some(0x9000));
    assert!(!may_talk_on(&[0x0001, 0xffff], &[0x0001, 0xffff], 0x8001));
    assert!(!share_a_key(&[0x7fff, 0], &[0x7fff, 0x8000]));
}

#[test]
fn no_text_panics_the_reader() {
    let words = [
        "A",
        "=",
        ":",
        ";",
        ",",
        "\n",
        "0x7fff",
        "0",
        "ipoib",
        "mgid",
        "ff12:401b::1",
        "scope",
        "ALL",
        "é",
        "#",
        "full",
        "99999999999999999999",
        " ",
        "mtu",
        "15",
    ];
    let mut random = fastrand::Rng::with_seed(1);
    let accepted = (0..20_000).filter(|_| {
        let text: String = (0..random.usize(..12)).map(|_| words[random.usize(..words.len())]).collect();
        Partitions::parse("p.conf", &text).map(|partitions| host_keys(&partitions, 15)).is_ok()
    });
    assert!(accepted.count() > 100);
}

#[test]
fn a_finding_cannot_steer_a_terminal() {
    let finding = Finding::new("a\x1b[2J", 1, "b\x1b[2J".into());
    assert_eq!(finding.to_string(), "a [2J:1: b [2J");
}

#[test]
fn a_file_without_a_definition_has_no_rules() {
    for text in ["", " \n", "\u{feff}", "# none\r# yet\n", ";\n"] {
        let partitions = Partitions::parse("p.conf", text).unwrap();
        assert!(!partitions.has_rules() && partitions.warnings().len() == 1, "{text:?}");
        assert_eq!((host_keys(&partitions, 1), partitions.groups()), (vec![0xffff], Partitions::default().groups()));
    }
}
