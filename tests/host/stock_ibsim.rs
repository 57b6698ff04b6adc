//! Our subnet manager and tools through libibumad, under stock `ibsim-run`.

use support::{Run, Served};

#[test]
fn our_manager_brings_ibsim_s_fabric_up_and_our_tools_read_it() {
    if !support::have(&["ibsim", "ibsim-run", "iblinkinfo"]) {
        return;
    }
    let folder = support::tempdir().unwrap();
    let file = folder.path().join("fabric");
    std::fs::write(&file, fabric::write(&fabric::generate("fat-tree:4,2").unwrap())).unwrap();
    let ibsim = Served::stock_ibsim(&file);
    ibsim.ours(&["sm", "-o", "-f", "sm.log"]).run().ok();

    assert_eq!(ibsim.stock(&["iblinkinfo", "-l"]).run().ok().matches("Active/").count(), 32);
    for tool in [&["ibstat"][..], &["smpquery", "nodeinfo", "2"], &["ibswitches"]] {
        assert_eq!(ibsim.ours(tool).run().ok(), ibsim.stock(tool).run().ok(), "{tool:?}");
    }
}
