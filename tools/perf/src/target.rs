//! The end that is written to, read from, or sent to.

use anyhow::ensure;
use verbs::{Access, Buffer, RemoteAddress, SharedRegion};

use super::Operation;
use super::card::Card;
use super::control::{Control, Greeting, Plan, Round};
use super::side::{Side, fill, mismatches};

/// Serves one run.
pub fn serve(card: &Card, mut control: Control, operation: Operation) -> anyhow::Result<()> {
    let (plan, greeting): (Plan, Greeting) = control.hear()?;
    ensure!(plan.operation == operation, "the other end asks for {:?}; give both the same operation", plan.operation);
    let memory = plan.size.checked_mul(plan.depth as usize).filter(|bytes| *bytes <= Plan::LARGEST);
    let Some(memory) = memory.filter(|_| (1..=4096).contains(&plan.depth)) else {
        anyhow::bail!("the other end asks for too much memory; give it a lower --size or --depth")
    };
    let mut side = Side::new(card, &plan)?;
    let region = match operation {
        Operation::Write => Some(side.domain.shared_region(memory.max(1), Access::WRITE)?),
        Operation::Read => Some(side.domain.shared_region(memory.max(1), Access::READ)?),
        Operation::Send => None,
    };
    if region.is_none() {
        let buffers = side.buffers(&plan)?;
        side.pair.receives().post_all(buffers.into_iter().zip(0..))?;
    }
    let remote = region.as_ref().map_or_else(RemoteAddress::default, SharedRegion::remote_address);
    let ours = Greeting::new(card, side.pair.endpoint()?, remote);
    // The other end is greeted even so, and then finds the same fault.
    let shared = control.check_fabric(&ours, &greeting);
    if shared.is_ok() {
        side.pair.connect(&greeting.into_parts().0)?;
    }
    shared.and(control.say(&ours))?;

    let mut scratch = vec![0; if plan.check { plan.size } else { 0 }];
    while let Some(round) = control.hear::<Option<Round>>()? {
        ensure!(!plan.check || round.count <= plan.depth.into(), "the other end's round is larger than its depth");
        let checked = |wanted| if plan.check && operation == wanted { round.messages() } else { 0..0 };
        for (message, region) in checked(Operation::Read).zip(region.iter().cycle()) {
            fill(message, &mut scratch);
            region.write(plan.slot_of(message), &scratch);
        }
        control.say(&())?;
        let received = if region.is_none() { receive(&mut side, round, plan.check)? } else { Vec::new() };
        control.hear::<()>()?;

        let mut wrong = 0;
        for (message, region) in checked(Operation::Write).zip(region.iter().cycle()) {
            region.read(plan.slot_of(message), &mut scratch);
            wrong += mismatches(message, &scratch);
        }
        for (message, buffer) in round.messages().zip(received) {
            wrong += mismatches(message, &buffer);
            side.pair.receives().post(buffer, message)?;
        }
        control.say(&wrong)?;
    }
    Ok(())
}

/// Takes a round's messages. It keeps them to be checked, or else posts each buffer again at once.
fn receive(side: &mut Side, round: Round, keep: bool) -> anyhow::Result<Vec<Buffer>> {
    let mut kept = Vec::new();
    for message in round.messages() {
        let mut completion = side.wait()?;
        if keep {
            kept.extend(completion.buffers.pop());
        } else {
            side.pair.receives().post(completion.buffers, message)?;
        }
    }
    Ok(kept)
}
