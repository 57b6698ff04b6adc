use crate::{Files, once};

#[track_caller]
fn assert_refused(arguments: &[&str], words: &[&str]) {
    let ran = once(arguments).exits(2);
    assert_eq!(ran.stdout, "");
    assert!(words.iter().all(|word| ran.stderr.contains(word)), "{}", ran.stderr);
    assert!(!ran.stderr.contains("is loaded"), "{}", ran.stderr);
}

#[test]
fn a_faulty_file_gets_its_name_line_and_cause_before_the_card_is_loaded() {
    let files = Files::new();
    let topology = files.write("bad.topo", "Switch 4 \"s\"\n[1] \"h\"[1]\n[9] \"h\"[2]\n\nHca 2 \"h\"\n");
    assert_refused(&[&topology], &["bad.topo:3", "port 9"]);
    assert_refused(&["--config", &files.ports(r#"["ib", "ethrnet"]"#)], &["qpzero.toml:3", "ethernet"]);

    let elsewhere = files.write("other.toml", "\n[[card]]\nmatch = \"0000:99:00.0\"\n");
    assert_refused(&["--config", &elsewhere], &["other.toml:3", "no card matches", "mlx4_0"]);

    files.write("opensm.conf", "lmc 0\nsm_priority high\n");
    assert_refused(
        &["--config", &files.write("sm.toml", "[sm]\nconfig = \"opensm.conf\"\n")],
        &["opensm.conf:2", "sm_priority"],
    );
    assert_refused(&["absent.topo"], &["absent.topo"]);
    assert_refused(&["--card", "mlx5", "--profile", "connectx3"], &["connectx3 is an mlx4 card"]);
    assert_refused(&["--at", "nobody"], &["nobody"]);
    assert_refused(&["--at", "leaf-1"], &["not a host"]);
}

#[test]
fn a_type_that_the_card_cannot_do_is_refused_with_what_it_can() {
    let files = Files::new();
    let mixed = files.ports(r#"["ib", "eth"]"#);
    assert_refused(&["--profile", "connectx3-unmixed", "--config", &mixed], &["ib/ib", "eth/eth"]);
    assert_refused(&["--profile", "connectx3-ib", "--config", &mixed], &["ib/ib"]);
    let both = files.write("both.toml", "[[card]]\nmatch = \"mlx5_0\"\nports = [\"ib\", \"ib\"]\n");
    assert_refused(&["--card", "mlx5", "--config", &both], &["both.toml:2", "a PCI function of its own"]);
}
