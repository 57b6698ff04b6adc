use std::process::Command;

use support::{Run, have};

use crate::routed_fabric;

#[test]
fn tshark_decodes_a_capture() {
    if !have(&["tshark"]) {
        return;
    }
    let served = routed_fabric();
    let mut capture = served.ours(&["capture", "mads.pcap"]).start();
    capture.wait_for("capturing");
    let on_host = |arguments: &[&str]| served.ours(arguments).env("SIM_HOST", "host-2").run().ok();
    let description = on_host(&["smpquery", "-D", "nodedesc", "0,1"]);
    on_host(&["smpquery", "portinfo", "3", "1"]);
    capture.stop().ok();

    let decode = |filter: &str, fields: &[&str]| {
        let mut tshark = Command::new("tshark");
        tshark.arg("-r").arg(served.folder().join("mads.pcap")).args(["-Y", filter, "-Tfields"]);
        tshark.args(fields.iter().map(|field| format!("-einfiniband.{field}"))).run().ok()
    };
    assert_eq!(decode("_ws.malformed", &["lrh.vl"]), "");
    let fields = ["lrh.vl", "lrh.dlid", "mad.mgmtclass", "mad.method", "nodedescription.nodestring"];
    let switch = description.trim().rsplit('.').next().unwrap();
    let expected = format!("0x0f\t65535\t0x81\t0x01\t\n0x0f\t65535\t0x81\t0x81\t{switch}\n");
    assert_eq!(decode("infiniband.mad.attributeid == 0x10", &fields), expected);
    let by_lid = "infiniband.mad.attributeid == 0x15 && infiniband.lrh.slid == 3";
    assert!(decode(by_lid, &["mad.method", "mad.attributemodifier"]).contains("0x81\t0x00000001\n"));
}

#[test]
fn a_capture_fails_when_its_service_dies_and_keeps_what_it_had() {
    let served = routed_fabric();
    let mut capture = served.ours(&["capture", "mads.pcap"]).start();
    capture.wait_for("capturing");
    served.ours(&["smpquery", "-D", "nodedesc", "0,1"]).run().ok();
    let length = || served.folder().join("mads.pcap").metadata().unwrap().len();
    capture.wait_until("a MAD is written", |_| length() > 256);
    served.daemon.signal(nix::sys::signal::Signal::SIGKILL);
    let said = capture.finish().exits(2).stderr;
    assert!(said.contains("because the service has gone") && length() > 256, "{said}");
}
