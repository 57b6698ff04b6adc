//! The three formats, and the page in a browser.

use std::process::Command;

use support::{Run, field, have, qpzero, tempdir};

use crate::patient::Patient;

/// It would set the page's title if it were taken for markup, as a script or as an attribute.
const MARKUP: &str = "</script></title><img src=x onerror=document.title=1>&amp;\\";

/// The document after its script has run, opened with this search.
fn rendered(page: &std::path::Path, search: &str) -> String {
    let profile = tempdir().unwrap();
    let mut browser = Command::new("chromium");
    browser.args(["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking", "--dump-dom"]);
    browser
        .arg(format!("--user-data-dir={}", profile.path().display()))
        .arg(format!("file://{}#{search}", page.display()));
    browser.run().ok()
}

fn side_panel(document: &str) -> &str {
    document.split("<aside>").nth(1).unwrap().split("</aside>").next().unwrap()
}

#[test]
fn a_live_fabric_is_drawn_with_its_findings_and_descriptions_stay_text() {
    let mut patient = Patient::up("demo");
    patient.console(&format!("Describe \"host-3\" \"{MARKUP}\"\nDegrade \"leaf-1\"[3] 1xSDR"));
    let draw = |format: &str| patient.ours(&format!("map --interval 0 --format {format}")).run().ok();
    let (svg, dot, html) = (draw("svg"), draw("dot"), draw("html"));
    assert!(svg.contains("&lt;/script&gt;&lt;/title&gt;") && svg.contains("1xSDR: 1 link") && !svg.contains("<img"));
    assert!(dot.contains(r#"document.title=1>&amp;amp;\\", tooltip"#) && dot.matches(" -- ").count() == 33, "{dot}");
    assert!(!html.contains("<img") && html.matches("</script>").count() == 2 && !html.contains("src=\""));
    if have(&["chromium"]) {
        patient.write("map.html", &html);
        let document = rendered(&patient.served.folder().join("map.html"), "onerror");
        let panel = side_panel(&document);
        assert!(document.contains("<title>InfiniBand fabric: 6 switches") && !document.contains("<img"));
        assert!(
            panel.contains("<h2>&lt;/script&gt;")
                && panel.contains("warning link-degraded")
                && panel.contains("leaf-1 [3]"),
            "{panel}"
        );
    }
}

#[test]
fn a_real_fabric_of_1407_nodes_has_its_tiers_and_can_be_searched() {
    let Some(file) = field("fabrics/selene-storage.topo") else { return };
    let draw = |format| qpzero(&["map", file.to_str().unwrap(), "--format", format]).run().ok();
    let tiers: Vec<_> =
        draw("dot").lines().filter(|line| line.contains("rank=same")).map(|line| line.matches(" n").count()).collect();
    assert_eq!(tiers, [64, 64, 32]);
    if have(&["chromium"]) {
        let folder = tempdir().unwrap();
        std::fs::write(folder.path().join("map.html"), draw("html")).unwrap();
        let document = rendered(&folder.path().join("map.html"), "sspine2-");
        assert!(side_panel(&document).contains("16 nodes match"));
        assert_eq!(document.matches("<g class=\"lit\">").count(), 16);
    }
}

#[test]
fn what_is_missing_and_the_manager_are_marked() {
    let mut patient = Patient::up("demo");
    patient.write("saved.topo", &patient.ours("ibnetdiscover").run().ok());
    patient.console("Unlink \"host-6\"\nUnlink \"leaf-3\"[5]");
    let _manager = patient.manage(patient.ours("sm -f sm.log"));
    patient.write("now.topo", &patient.ours("ibnetdiscover").run().ok());
    for (source, date) in [("--interval 0", "links. Read on 2"), ("now.topo", "links. now.topo, saved on 2")] {
        let svg = patient.ours(&format!("map {source} --expect saved.topo --format svg")).run().ok();
        let line = |node: &str| svg.lines().find(|line| line.contains(&format!("<title>{node} "))).unwrap();
        assert!(svg.contains("6 switches, 15 hosts, 31 links") && svg.contains(date), "{svg}");
        assert!(svg.contains(">4xFDR: 31 links<") && svg.contains(">missing: 1 node, 2 links<"), "{svg}");
        assert!(line("host-6").contains("class=\"missing\"") && !line("host-7").contains("missing"));
        assert_eq!(svg.lines().filter(|line| line.starts_with("<path") && line.contains("missing")).count(), 1);
        assert_eq!(line("host-1").contains(">SM<"), source != "now.topo");
    }
}

#[test]
fn an_aggregation_node_is_no_host_under_any_name() {
    let mut topology = fabric::generate("demo").unwrap();
    let [by_id, by_name] = ["host-2", "host-3"].map(|name| topology.find(name).unwrap());
    topology[by_id].device_id = 0xcf09;
    topology[by_name].description = "Mellanox Technologies Aggregation Node".into();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, fabric::write(&topology)).unwrap();
    assert!(
        qpzero(&["map"])
            .arg(file.path())
            .run()
            .ok()
            .contains("<h1>6 switches, 14 hosts, 2 aggregation nodes, 33 links")
    );
}

#[test]
fn an_unknown_format_is_refused_and_nothing_is_written() {
    let folder = tempdir().unwrap();
    let ran = qpzero(&["map", "demo", "-o", "map.png"]).current_dir(&folder).run().exits(2);
    assert!(ran.stderr.contains("cannot draw .png") && !folder.path().join("map.png").exists());
}
