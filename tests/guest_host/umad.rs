//! Our subnet manager and tools through libibumad, judged by the stock tools on the same kernel.

use support::Guest;

#[test]
fn our_manager_and_tools_work_through_the_kernel() {
    let Some(guest) = Guest::new() else { return };
    let script = r#"
        export OSM_CACHE_DIR=/tmp OSM_TMP_DIR=/tmp
        modprobe mlx4_core && modprobe mlx4_ib && modprobe ib_umad
        await port_is 1 INIT
        guid=$(ibstat -p | head -n 1)
        qpzero sm -g $guid -f /tmp/sm.log >&2 &
        sm=$!
        await grep -q 'SUBNET UP' /tmp/sm.log
        await port_is 1 ACTIVE
        await sh -c 'saquery NR | grep -q NodeRecord'

        for tool in ibstat 'smpquery -D portinfo 0,1 1' 'smpquery nodeinfo 2' ibswitches 'saquery NR'; do
            section "stock $tool" && $tool
            section "our $tool" && qpzero $tool
        done
        section perfquery && qpzero perfquery 2 1
        section links && iblinkinfo -l
        section sminfo && sminfo
        section second && { qpzero sm -g $guid -o -f /tmp/second.log 2>&1 || echo "status $?"; }
        section timeout && { qpzero smpquery -t 50 nodeinfo 999 2>&1 || echo "status $?"; }
        section capabilities
        cat /sys/class/infiniband/mlx4_0/ports/1/cap_mask
        kill $sm && wait $sm
        cat /sys/class/infiniband/mlx4_0/ports/1/cap_mask
        # The kernel logs its refusal of the second manager.
        section complaints && { kernel_complaints | grep -v 'Method 1 already in use' || true; }
    "#;
    let run = guest.option("--fabric", "fat-tree:4,2").run(script).ok();
    for tool in ["ibstat", "smpquery -D portinfo 0,1 1", "smpquery nodeinfo 2", "ibswitches", "saquery NR"] {
        let stock = run.section(&format!("stock {tool}"));
        assert!(stock.lines().count() > 3, "{tool}: {stock}");
        assert_eq!(run.section(&format!("our {tool}")), stock, "{tool}");
    }
    // Eight hosts and six switches: several RMPP segments, which the kernel splits for our SA and joins for our tool.
    assert_eq!(run.section("our saquery NR").matches("NodeRecord dump").count(), 14);
    assert!(run.section("perfquery").contains("PortXmitData"));
    assert_eq!(run.section("links").matches("Active/").count(), 32);
    assert!(run.section("sminfo").contains("SMINFO_MASTER"));
    assert!(run.section("second").contains("subnet manager") && run.section("second").ends_with("status 2\n"));
    assert!(run.section("timeout").ends_with("status 255\n"), "{}", run.section("timeout"));
    assert_eq!(run.section("capabilities"), "0x0251486a\n0x02514868\n");
    assert_eq!(run.section("complaints"), "");
}

#[test]
fn our_manager_resumes_after_the_other_port_changes_type() {
    let Some(guest) = Guest::new() else { return };
    let script = r#"
        export OSM_CACHE_DIR=/tmp OSM_TMP_DIR=/tmp
        modprobe mlx4_core && modprobe mlx4_ib && modprobe ib_umad
        await port_is 1 INIT
        qpzero sm -f /tmp/sm.log >&2 &
        sm=$!
        await port_is 1 ACTIVE
        section before && cat /sys/class/infiniband/*/ports/1/lid
        qpzero port set ib eth >&2
        await sh -c '[ "$(grep -c "Entering MASTER" /tmp/sm.log)" -gt 1 ]'
        await port_is 1 ACTIVE
        section after && cat /sys/class/infiniband/*/ports/1/lid
        section reroute && qpzero ctl reroute
        kill $sm && wait $sm
    "#;
    let run = guest.option("--fabric", "fat-tree:4,2").run(script).ok();
    assert_eq!(run.section("after"), run.section("before"));
    assert!(run.section("reroute").contains("entries moved"));
}
