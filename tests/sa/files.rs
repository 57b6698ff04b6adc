//! A real site's partitions.

use mad::attr::{PKeyTable, PortInfo};
use mad::method;
use mad::sa::{Gid, McMemberRecord};

use crate::harness::{Site, member};

#[test]
fn a_sites_five_ipoib_partitions_are_programmed_enforced_and_joined() {
    let [Some(partitions), Some(config)] = ["partitions.conf", "both-pkeys.conf"].map(|name| {
        support::field(&format!("opensm/{name}")).map(|path| fabric::text::read(path, fabric::text::LIST).unwrap())
    }) else {
        return;
    };
    let fabric = Site { partitions: &partitions, config: &config, ..Site::default() }.start();
    let mut host = fabric.host("host-2");
    let keys = [0xffff, 0x8001, 0x8002, 0x8003, 0x9000];
    let table = PKeyTable::from_iter([0xffff, 0x9000, 0x8001, 0x8002, 0x8003]);
    let leaf = fabric.lid("leaf-1");
    assert_eq!(host.smp::<PKeyTable>(host.lid, 0), table);
    assert_eq!(host.smp::<PKeyTable>(leaf, 2 << 16), table);
    let facing: PortInfo = host.smp(leaf, 2);
    assert!(facing.partition_enforcement_inbound() && facing.partition_enforcement_outbound());
    for (key, mlid) in keys.into_iter().zip(0xc000..) {
        let joined = host.change(method::SET, member(Gid::ipoib_broadcast(key)).with_p_key(key), McMemberRecord::P_KEY);
        assert_eq!(joined.map(|record| (record.mlid(), record.q_key())), Ok((mlid, 0xb1b)));
    }
}
