//! The end that is written to, read from, or sent to.

use anyhow::ensure;
use verbs::{Access, Buffer, RemoteAddress, SharedRegion};

use crate::out_of_band::{EndAddress, OutOfBand, Round};
use crate::plan::{Operation, Plan};
use crate::port::TestPort;
use crate::queues::{Queues, fill, mismatches};

/// Serves one run.
pub fn serve(port: &TestPort, mut peer: OutOfBand, operation: Operation) -> anyhow::Result<()> {
    let (plan, theirs): (Plan, EndAddress) = peer.receive()?;
    ensure!(plan.operation == operation, "the other end asks for {:?}; give both the same operation", plan.operation);
    let memory = plan.size.checked_mul(plan.depth as usize).filter(|bytes| *bytes <= Plan::LARGEST);
    let Some(memory) = memory.filter(|_| (1..=4096).contains(&plan.depth)) else {
        anyhow::bail!("the other end asks for too much memory; give it a lower --size or --depth")
    };
    let mut queues = Queues::new(port, &plan)?;
    let region = match operation {
        Operation::Write => Some(queues.domain.shared_region(memory.max(1), Access::WRITE)?),
        Operation::Read => Some(queues.domain.shared_region(memory.max(1), Access::READ)?),
        Operation::Send => None,
    };
    if region.is_none() {
        let buffers = queues.buffers(&plan)?;
        queues.pair.receives().post_all(buffers.into_iter().zip(0..))?;
    }
    let remote = region.as_ref().map_or_else(RemoteAddress::default, SharedRegion::remote_address);
    let ours = EndAddress::new(port, queues.pair.endpoint()?, remote);
    // Our address is sent even after a failed check, so that the other end reports the same error.
    let shared = peer.check_fabric(&ours, &theirs);
    if shared.is_ok() {
        queues.pair.connect(&theirs.into_parts().0)?;
    }
    shared.and(peer.send(&ours))?;

    let mut scratch = vec![0; if plan.check { plan.size } else { 0 }];
    while let Some(round) = peer.receive::<Option<Round>>()? {
        ensure!(!plan.check || round.count <= plan.depth.into(), "the other end's round is larger than its depth");
        let checked = |wanted| if plan.check && operation == wanted { round.messages() } else { 0..0 };
        for (message, region) in checked(Operation::Read).zip(region.iter().cycle()) {
            fill(message, &mut scratch);
            region.write(plan.slot_of(message), &scratch);
        }
        peer.send(&())?;
        let received = if region.is_none() { receive(&mut queues, round, plan.check)? } else { Vec::new() };
        peer.receive::<()>()?;

        let mut wrong = 0;
        for (message, region) in checked(Operation::Write).zip(region.iter().cycle()) {
            region.read(plan.slot_of(message), &mut scratch);
            wrong += mismatches(message, &scratch);
        }
        for (message, buffer) in round.messages().zip(received) {
            wrong += mismatches(message, &buffer);
            queues.pair.receives().post(buffer, message)?;
        }
        peer.send(&wrong)?;
    }
    Ok(())
}

/// Takes a round's messages. It keeps them to be checked, or else posts each buffer again at once.
fn receive(queues: &mut Queues, round: Round, keep: bool) -> anyhow::Result<Vec<Buffer>> {
    let mut kept = Vec::new();
    for message in round.messages() {
        let mut completion = queues.wait()?;
        if keep {
            kept.extend(completion.buffers.pop());
        } else {
            queues.pair.receives().post(completion.buffers, message)?;
        }
    }
    Ok(kept)
}
