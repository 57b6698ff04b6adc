use sysfs::PortType::{Auto, Eth, Ib};

use super::*;

const FULL: &str = r#"# The storage card.
[[card]]
match = "0000:0b:00.0"    # slot 2
driver = "vfio"
ports = ["ib", "eth"]     # fabric, office
unsafe_no_iommu = true

[sm]
enabled = false
config = "opensm.conf"

[service]
socket_group = "rdma"
verbs_group = "mpi"
"#;

fn parse(text: impl AsRef<[u8]>) -> Result<Config, ConfigError> {
    Config::parse(Path::new("/etc/q.toml"), text.as_ref())
}

fn card() -> Card {
    Card {
        address: "0b:00.0".parse().unwrap(),
        name: Some("mlx4_0".into()),
        unit: Some("mlx4_core0".into()),
        guid: Some(0x0002_c903_00a1_b2c0),
        ..Card::default()
    }
}

#[test]
fn every_key_is_read() {
    let entry = CardConfig {
        line: 3,
        matches: CardMatch::Address(card().address),
        driver: Driver::Vfio,
        ports: vec![Ib, Eth],
        unsafe_no_iommu: true,
        tap: false,
        ipoib: false,
        ipoib_pkeys: vec![],
    };
    let sm = SmConfig { is_present: true, enabled: false, config: Some("/etc/opensm.conf".into()), metrics: None };
    let expected = Config {
        path: "/etc/q.toml".into(),
        cards: vec![entry],
        sm,
        socket_group: Some("rdma".into()),
        verbs_group: Some("mpi".into()),
    };
    assert_eq!(parse(FULL).unwrap(), expected);
}

#[test]
fn p_keys_are_those_of_full_members_and_anything_else_is_refused() {
    let config = parse("[[card]]\nmatch = \"*\"\nipoib = true\nipoib_pkeys = [0x8002, 1, 0x8001]\n").unwrap();
    assert_eq!((config.cards[0].ipoib, &config.cards[0].ipoib_pkeys[..]), (true, &[0x8001, 0x8002][..]));
    let cause = |keys: &str| parse(format!("[[card]]\nmatch = \"*\"\n{keys}\n")).unwrap_err().to_string();
    for keys in ["[0]", "[0x8000]", "[0x10000]", "[-1]", "[\"0x8001\"]", "0x8001"] {
        assert!(cause(&format!("ipoib = true\nipoib_pkeys = {keys}")).contains("[0x8001, 0x8002]"), "{keys}");
    }
    assert!(cause("ipoib_pkeys = [1]").contains("set ipoib = true too"));
}

#[test]
fn an_empty_file_takes_no_card_and_runs_the_sm() {
    let config = parse("# nothing\n").unwrap();
    assert!(config.cards.is_empty() && config.sm.enabled && config.socket_group.is_none());
}

#[test]
fn files_as_people_save_them_read_like_clean_ones() {
    for clean in [FULL, "# rdma-core\n0000:0b:00.0 ib eth\n"] {
        let utf16 = |bytes: fn(u16) -> [u8; 2]| format!("\u{feff}{clean}").encode_utf16().flat_map(bytes).collect();
        let variants: [Vec<u8>; 9] = [
            clean.replace('\n', "\r\n").into(),
            clean.replace('\n', "\r").into(),
            format!("\u{feff}{}", clean.trim_end()).into(),
            utf16(u16::to_le_bytes),
            utf16(u16::to_be_bytes),
            clean.replace('\n', " \n\t").replace(' ', "\u{a0}").into(),
            clean.replace("0000:0b", "0B").replace("ib", "InfiniBand").replace("eth", "Ethernet").into(),
            clean.replace("card]", "Card]").replace("ports", "PORTS").replace("vfio", "VFIO").into(),
            [b"#\xe9", clean.as_bytes()].concat(),
        ];
        for variant in variants {
            assert_eq!(parse(&variant), parse(clean), "{}", String::from_utf8_lossy(&variant));
        }
        assert_eq!(parse(clean).unwrap().card(&card()).unwrap().ports, [Ib, Eth]);
    }
}

#[test]
fn a_fault_gets_its_line_and_a_suggestion() {
    let cases = [
        (FULL.replace("\"eth\"", "\"eht\""), 5, "did you mean \"eth\"?"),
        (FULL.replace("\"ib\",", "\n\"infinband\","), 6, "did you mean \"infiniband\"?"),
        (FULL.replace("\"ib\"", "\"roce\""), 5, "use ib, eth or auto"),
        (FULL.replace("ports", "port"), 5, "did you mean \"ports\"?"),
        (FULL.replace("unsafe_no", "no"), 6, "did you mean \"unsafe_no_iommu\"?"),
        (FULL.replace("[[card]]", "[[cards]]"), 2, "did you mean \"card\"?"),
        (FULL.replace("vfio", "vfio-pci"), 4, "did you mean \"vfio\"?"),
        (FULL.replace("00.0", "00"), 3, "did you mean \"0000:0b:00.0\"?"),
        (FULL.replace("0b:", "0g:"), 3, "names no card"),
        (FULL.replace("[\"ib\", \"eth\"]", "[ib, eth]"), 5, "text goes in quotes"),
        (FULL.replace("[\"ib\", \"eth\"]", "\"ib\""), 5, "a list with a type for each port"),
        (FULL.replace("\"eth\"", "\"eth\", \"ib\""), 5, "3 port types"),
        (FULL.replace("\"vfio\"", "\u{201c}vfio\u{201d}"), 4, "curly quotes"),
        (FULL.replace("false", "False"), 9, "true or false"),
        (FULL.replace("false", "\"no\""), 9, "true or false"),
        (FULL.replace("[[card]]\n", ""), 2, "belongs under [[card]]"),
        (FULL.replace("[sm]\n", ""), 8, "belongs under [sm]"),
        (FULL.replace("match", "#"), 2, "has no \"match\""),
        (FULL.replace("unsafe_no_iommu = true", "Driver = \"kernel\""), 6, "already set, on line 4"),
        (format!("{FULL}[[card]]\nmatch = \"b:0.0\"\n"), 16, "already has an entry, on line 3"),
        ("\n0000:0b:00.0 ib ehternet\n".into(), 2, "did you mean \"ethernet\"?"),
        ("0000:0b:00.0\n".into(), 1, "0 port types"),
    ];
    for (text, line, hint) in cases {
        let message = parse(&text).expect_err(hint).to_string();
        assert!(message.starts_with(&format!("/etc/q.toml:{line}: ")) && message.contains(hint), "{hint}: {message}");
    }
}

#[test]
fn a_quoted_line_cannot_reorder_the_message() {
    for text in ["a\u{2068}b", "\"\u{202e}\" = 1", "[[card]]\nmatch = \"\u{202e} x\"", "0000:0b:00.0 \u{202e}"] {
        let message = parse(text.as_bytes()).unwrap_err().to_string();
        assert!(message.is_ascii(), "{message:?}");
    }
}

#[test]
fn damaged_files_never_panic_or_reach_the_terminal() {
    let mut random = fastrand::Rng::with_seed(4);
    for _ in 0..3000 {
        let mut bytes = [FULL, "0000:0b:00.0 ib eth\n"][random.usize(..2)].as_bytes().to_vec();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..bytes.len());
            bytes[at] = if random.bool() { random.u8(..) } else { 0x1b };
        }
        if let Err(error) = parse(&bytes) {
            assert!(!error.to_string().contains(|c: char| c.is_control() && c != '\n'), "{error:?}");
        }
    }
}

#[test]
fn a_card_answers_to_its_address_guid_and_names() {
    let names = ["*", "b:0.0", "pci0:11:0:0", "0x2c90300a1b2c0", "0002:C903:00a1:b2c0", "00-02-c9-03-00-a1-b2-c0"];
    for name in names.into_iter().chain(["0002c90300a1b2c0", "MLX4_0", "mlx4_core0"]) {
        assert!(name.parse::<CardMatch>().unwrap().matches(&card()), "{name}");
    }
    for name in ["0c:00.0", "0001:0b:00.0", "0x2c90300a1b2c1", "mlx4_1"] {
        assert!(!name.parse::<CardMatch>().unwrap().matches(&card()), "{name}");
    }
}

#[test]
fn a_named_entry_wins_over_the_wildcard_and_an_absent_card_is_reported() {
    let entry = |name, port| format!("[[card]]\nmatch = \"{name}\"\nports = [\"{port}\"]\n");
    let config = parse(entry("*", "eth") + &entry("mlx4_0", "ib") + &entry("mlx4_1", "auto")).unwrap();
    assert_eq!(config.card(&card()).unwrap().ports, [Ib]);
    assert_eq!(config.card(&Card::default()).unwrap().ports, [Eth]);
    let absent: Vec<String> = config.unmatched(&[card()]).iter().map(ToString::to_string).collect();
    assert_eq!(absent, ["/etc/q.toml:8: no card matches mlx4_1; this host has 0000:0b:00.0 (mlx4_0)"]);
}

fn saved(name: &str, before: &str) -> Result<String, ConfigError> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    std::fs::write(&path, before).unwrap();
    let mut edit = Edit::open(&path)?;
    edit.set_ports(&card(), &[Eth, Auto])?;
    edit.save()?;
    Ok(std::fs::read_to_string(path).unwrap())
}

#[test]
fn saving_changes_nothing_but_the_types() {
    let (old, new) = ("\"ib\", \"eth\"", "\"eth\", \"auto\"");
    let crlf = FULL.replace('\n', "\r\n");
    let named = "[[card]]\nmatch = \"mlx4_0\" # ours\n";
    let any = "[[card]]\nmatch = \"*\"\ndriver = \"vfio\"\n";
    for (before, after) in [
        (FULL.into(), FULL.replace(old, new)),
        (crlf.clone(), crlf.replace(old, new)),
        (format!("{named}[sm]"), format!("{named}ports = [{new}]\n[sm]\n")),
        (format!("{named}ports = ['ib']\n"), format!("{named}ports = [{new}]\n")),
        (format!("{named}ports = [\n'ib', # a\n'ib',\n]\n"), format!("{named}ports = [\n\"eth\", # a\n\"auto\",\n]\n")),
        (any.into(), format!("{any}\n[[card]]\nmatch = \"0000:0b:00.0\"\ndriver = \"vfio\"\nports = [{new}]\n")),
        ("# a\n0b:00.0 ib ib  # b\n".into(), "# a\n0b:00.0 eth auto  # b\n".into()),
        ("0c:00.0 ib".into(), "0c:00.0 ib\n0000:0b:00.0 eth auto\n".into()),
    ] {
        assert_eq!(saved("q.toml", &before).unwrap(), after);
    }
    assert_eq!(saved("mlx4.conf", "# Format:\n").unwrap(), "# Format:\n0000:0b:00.0 eth auto\n");
    assert!(saved("q.toml", "card = [{ match = \"*\" }]").unwrap_err().cause.contains("by hand"));
}

#[test]
fn saving_keeps_a_link_and_the_mode() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let folder = tempfile::tempdir().unwrap();
    let (file, link) = (folder.path().join("file"), folder.path().join("link"));
    std::fs::write(&file, FULL).unwrap();
    std::fs::set_permissions(&file, PermissionsExt::from_mode(0o640)).unwrap();
    symlink(&file, &link).unwrap();
    let mut edit = Edit::open(&link).unwrap();
    edit.set_ports(&card(), &[Ib, Ib]).unwrap();
    edit.save().unwrap();
    assert!(link.is_symlink());
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o640);
    assert_eq!(Config::load(Some(&file)).unwrap().cards[0].ports, [Ib, Ib]);
}
