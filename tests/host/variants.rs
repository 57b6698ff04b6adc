//! A file as people really save it gives the same result as a clean one, whatever its format.

use std::fs;

use support::{Ran, Run, Served};

const FABRIC: &str = "\
# My lab\nSwitch 8 \"leaf\"\n[1] \"alpha\"[1]\n[2] \"beta\"[1] w=1 s=2\n[3] \"spine\"[1]\n
Switch 8 \"spine\"\n[1] \"leaf\"[3]\n
Hca 1 \"alpha\"\n[1] \"leaf\"[1] # 4xFDR\n
Hca 1 \"beta\"\n[1] \"leaf\"[2]\n";

fn variants(text: &str, is_caseless: bool) -> Vec<(&'static str, Vec<u8>)> {
    let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let mut variants = vec![
        ("CRLF", text.replace('\n', "\r\n").into()),
        ("CR", text.replace('\n', "\r").into()),
        ("CR, then LF", (text.replace('\n', "\r") + "\n# added later\n").into()),
        ("no last line end", text.trim_end().into()),
        ("UTF-16LE", marked.encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("UTF-16BE", marked.encode_utf16().flat_map(u16::to_be_bytes).collect()),
        ("UTF-8 with a mark", marked.into()),
        ("a comment in Latin-1", [b"# caf\xe9\n", text.as_bytes()].concat()),
        ("padding", text.replace('\n', " \t\n\n  ").into()),
        ("no-break spaces", text.replace(' ', "\u{a0}").into()),
    ];
    variants.extend(is_caseless.then(|| ("capitals", text.to_uppercase().into())));
    variants
}

/// `result` reads the file called `sample`, and must depend on it.
#[track_caller]
fn check(served: &Served, text: &str, is_caseless: bool, result: impl Fn() -> Ran) {
    let of = |bytes: &[u8]| {
        fs::write(served.folder().join("sample"), bytes).unwrap();
        let Ran { status, stdout, stderr } = result();
        ((status, stdout), stderr)
    };
    let (expected, complaints) = of(text.as_bytes());
    assert_eq!(expected.0, Some(0), "{text}\n{complaints}");
    assert_ne!(of(b"").0, expected, "{text}");
    for (name, bytes) in variants(text, is_caseless) {
        let (found, complaints) = of(&bytes);
        assert_eq!(found, expected, "{name} of\n{text}\n{complaints}");
    }
}

fn serve(command: &[&str]) -> Served {
    let folder = support::tempdir().unwrap();
    let file = folder.path().join("fabric");
    fs::write(&file, FABRIC).unwrap();
    let served = Served::qpzero(&[command, &[file.to_str().unwrap()]].concat());
    fs::copy(file, served.folder().join("fabric")).unwrap();
    served
}

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

#[test]
fn of_the_tools() {
    let mut served = serve(&["up", "--sim"]);
    served.daemon.wait_for("SUBNET UP");
    let output = |line| served.ours(&words(line)).run().ok();
    let capture = output("ibnetdiscover");
    fs::write(served.folder().join("capture"), &capture).unwrap();
    output("route capture --dump .");
    let dump = fs::read_to_string(served.folder().join("opensm-lfts.dump")).unwrap();
    for (text, is_caseless, command) in [
        ("[[card]]\nmatch = \"mlx4_0\"\nports = [\"ib\", \"eth\"]\n", true, "port show --config sample"),
        (
            "# card, types\nmlx4_0 ib eth\n".replace("mlx4_0", &address(&output("port show"))).as_str(),
            true,
            "port show --config sample",
        ),
        (FABRIC, false, "route sample --json"),
        (&capture, false, "route sample --json"),
        (&capture, false, "ibnodes sample"),
        (&output("ibnetdiscover --ports"), false, "route sample --json"),
        (&output("dump_fts"), true, "route capture --json --tables sample"),
        (&dump, true, "route capture --json --tables sample"),
        ("lmc 1\nqos true\nqos_vlarb_low 1:128,2:64\nm_key 0xab\n", true, "sm -F sample -c /dev/stdout"),
        ("0x200000 \"RACK 4\"\n", true, "ibnetdiscover --list --node-name-map sample"),
        ("SymbolErrorCounter = 10\nLinkDownedCounter=200\n", true, "ibqueryerrors --threshold-file sample"),
        ("Port = 2\ntimeout=5000\n", true, "smpquery -z sample -D nodeinfo 0"),
        ("1 2\n2 1\n", false, "ibtracert --ports-file sample"),
    ] {
        check(&served, text, is_caseless, || served.ours(&words(command)).run());
    }
}

fn address(listing: &str) -> String {
    listing.split(' ').next().unwrap().into()
}

#[test]
fn of_the_subnet_manager() {
    let folder = serve(&["sim"]);
    let sample = folder.folder().join("sample");
    let policy = "qos-levels\nqos-level\nname: Default\nsl: 3\nend-qos-level\nend-qos-levels\n";
    for (text, settings, query) in [
        (
            "Default=0x7fff: ALL=full;\nBlue=0x2, defmember=limited :\n ALL_CAS;\n",
            "partition_config_file",
            "smpquery pkeys 1",
        ),
        (policy, "qos TRUE\nqos_policy_file", "saquery --src-to-dst 1:3"),
        ("0x100001 0x2a 0x2a\n\n0x100004 0x2b 0x2b\n", "", "ibaddr"),
    ] {
        check(&folder, text, true, || {
            let (config, options) = (folder.folder().join("qpzero.toml"), folder.folder().join("opensm.conf"));
            fs::write(&config, "[sm]\nconfig = \"opensm.conf\"\n").unwrap();
            fs::write(
                options,
                if settings.is_empty() { String::new() } else { format!("{settings} {}", sample.display()) },
            )
            .unwrap();
            let cache = support::tempdir().unwrap();
            if settings.is_empty() {
                fs::copy(&sample, cache.path().join("guid2lid")).unwrap();
            }
            let mut up = folder.ours(&words("up --sim fabric --config qpzero.toml --socket up"));
            let mut up = up.env("OSM_CACHE_DIR", cache.path()).start();
            up.wait_until("it is up or refuses", |up| {
                ["SUBNET UP", "sample:"].iter().any(|end| up.output().contains(end))
            });
            let answer = folder.ours(&words(query)).env("QPZERO_SOCKET", "up").run();
            Ran { stderr: up.stop().stderr, ..answer }
        });
    }
}

#[test]
fn of_root_guids() {
    let served = serve(&["sim"]);
    // With one root, all traffic between leaves crosses that one switch.
    let tree = fabric::generate("fat-tree:4,2").unwrap();
    let (_, spine) = tree.switches().find(|(_, switch)| switch.description.starts_with("spine")).unwrap();
    let route = || served.ours(&words("route fat-tree:4,2 --json -R updn -a sample")).run();
    check(&served, &format!("# roots\n{:#x} \n", spine.guid), true, route);
}
