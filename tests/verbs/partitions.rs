//! The model keeps partitions apart. Soft-RoCE has only one, so this is not part of the suite.

use qpzero::verbs::*;

use crate::rig::*;

#[test]
fn a_pair_outside_the_senders_partition_hears_nothing() {
    for pairing in PAIRINGS {
        let (_fabric, [from, to]) = modelled(pairing);
        let mut a = End::new(&from, Transport::Reliable, |options| {
            (options.retries.timeout_exponent, options.retries.after_timeout) = (14, 1);
        });
        // The manager has filled only the first entry of each table.
        let mut b = End::new(&to, Transport::Reliable, |options| options.pkey_index = 1);
        a.pair.connect(&b.pair.endpoint().unwrap()).unwrap();
        b.pair.connect(&a.pair.endpoint().unwrap()).unwrap();
        let region = b.domain.shared_region(1, Access::WRITE).unwrap();
        a.post(Work::write(Data::inline(&[1]), region.remote_address()));
        assert_eq!((a.next().status, contents(&region)), (Status::RetriesExceeded, vec![0]));
    }
}
