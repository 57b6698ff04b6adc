use super::*;

fn parse(text: &str) -> Result<(Config, Vec<String>), String> {
    let (config, ignored) = Config::parse("opensm.conf", text).map_err(|error| error.to_string())?;
    Ok((config, ignored.into_iter().map(|setting| setting.key).collect()))
}

#[test]
fn values_are_read_as_opensm_spells_them() {
    let text = "lmc 2 # four LIDs\r\n\tM_KEY\t0xABC\nqos true\nlog_file \"/a b\"\nsm_sl 010\n\
                qos_ca_sl2vl 1, 2,3\nqos_high_limit -1\nqos_swe_vlarb_low 1:128,2:64\n";
    let (config, idle) = parse(text).unwrap();
    assert_eq!((config.lmc, config.m_key, config.qos, config.sm_sl), (2, 0xabc, true, 8));
    assert_eq!(config.log_file, Some("/a b".into()));
    assert_eq!(config.qos_keys[1].sl2vl.unwrap().0[..4], [1, 2, 3, 0]);
    assert_eq!(config.qos_keys[3].vlarb_low, Some(VlArbitration(vec![(1, 128), (2, 64)])));
    assert!(idle.is_empty());
    assert_eq!(parse(&config.to_text()).unwrap().0.differences(&config), []);
}

#[test]
fn other_keys_are_listed_once() {
    let (_, idle) = parse("perfmgr TRUE\nar_mode 3\nperfmgr FALSE\n").unwrap();
    assert_eq!(idle, ["ar_mode", "perfmgr"]);
}

#[test]
fn a_bad_value_is_named_with_its_line() {
    for (text, message) in [
        ("\nlmc 8", "opensm.conf:2: lmc is \"8\", but must be a number from 0 to 7"),
        ("qos yes", "opensm.conf:1: qos is \"yes\", but must be TRUE or FALSE"),
        ("# caf\u{fffd}\rlog_prefix caf\u{fffd}\n", "opensm.conf:2: this line has a byte that is not UTF-8"),
        ("m_key 0x5ec2e7g", "opensm.conf:1: m_key must be a 64-bit number"),
        ("sm_key=0x5ec2e7", "opensm.conf:1: \"sm_key=\" is not a key"),
        ("m_key", "opensm.conf:1: m_key has no value"),
        ("lmc=2", "opensm.conf:1: \"lmc=2\" is not a key"),
        ("log_file {{ log }}", "opensm.conf:1: log_file is \"{{ log }}\", a template placeholder"),
        ("qos_vlarb_low 15:1", "opensm.conf:1: qos_vlarb_low is \"15:1\", but must be up to 64"),
        ("qos_vlarb_low ,", "opensm.conf:1: qos_vlarb_low is \",\", but must be up to 64"),
        ("qos_sl2vl , ,", "opensm.conf:1: qos_sl2vl is \", ,\", but must be up to 16"),
    ] {
        let error = parse(text).unwrap_err();
        assert!(error.starts_with(message), "{error}");
    }
}

#[test]
fn only_a_security_setting_that_is_on_stops_the_start() {
    for on in ["m_key_per_port TRUE", "vs_key_enable 2", "allowed_sm_guids 0x1,0x2", "cc_key 1"] {
        assert!(parse(on).unwrap_err().contains("security setting"), "{on}");
    }
    for (key, _) in SECURITY_KEYS {
        for off in ["0", "0x0000000000000000", "FALSE", "(null)"] {
            assert_eq!(parse(&format!("{key} {off}")).unwrap().1, [key]);
        }
    }
    parse("vs_key_enable 1\nsa_check_sgid_spoofing TRUE\nm_key (null)").unwrap();
}

#[test]
fn the_manual_has_every_key() {
    let manual = include_str!("../../../../docs/subnet-manager.md");
    let kinds = &QOS_PREFIXES[1..];
    let honoured = Config::default().keys().into_iter().map(|(key, ..)| key);
    let honoured = honoured.filter(|key| !kinds.iter().any(|kind| key.starts_with(kind)));
    for key in honoured.chain(SECURITY_KEYS.map(|(key, _)| key.into())) {
        assert!(manual.contains(&format!("`{key}`")), "{key}");
    }
}

#[test]
fn a_text_with_outer_padding_or_quotes_is_written_so_that_it_reads_back() {
    for value in ["\"sm \"", "\"'sm'\"", "sm\x1a # DOS", "\"sm\0\"", "'sm\u{feff}'"] {
        let line = &format!("log_prefix {value}");
        let config = Config::parse("f", line).unwrap().0;
        assert_eq!(Config::parse("f", &config.to_text()).unwrap().0.keys(), config.keys());
    }
}

#[test]
fn only_m_key_itself_sets_the_ports_keys_also_in_a_written_file() {
    for (text, keeps) in [("", true), ("lmc 1", true), ("m_key (null)", true), ("m_key 0", false), ("M_KEY 5", false)] {
        let config = parse(text).unwrap().0;
        let written = parse(&config.to_text()).unwrap().0;
        assert_eq!([config.keeps_m_keys(), written.keeps_m_keys()], [keeps; 2], "{text}");
    }
}

#[test]
fn a_file_has_settings_once_it_has_any_key() {
    let has_settings = |text| parse(text).unwrap().0.source.has_settings;
    assert_eq!(["", "# m_key 1\n", "m_key 0", "perfmgr TRUE"].map(has_settings), [false, false, true, true]);
}

#[test]
fn no_file_can_hold_a_comment_sign_or_a_line_break_in_a_value() {
    let values = ["a b", " a", "", "a#b", "a\nlmc 1", "a\r"];
    assert_eq!(values.map(|value| super::is_writable("log_prefix", value)), [true, true, true, false, false, false]);
}
