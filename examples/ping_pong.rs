//! Sends a message back and forth: `ping_pong serve ADDRESS:PORT` on one host, `ping_pong connect ADDRESS:PORT` on
//! another. `examples/run ping_pong` does both on the simulator.

use std::error::Error;
use std::time::{Duration, Instant};

use qpzero::verbs::{self, Data, Kind, QueuePairOptions, Status, Transport, Work};

const ROUNDS: u64 = 1000;
const PATIENCE: Duration = Duration::from_secs(60);

fn main() -> Result<(), Box<dyn Error>> {
    let [role, address] = &std::env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err("usage: ping_pong serve|connect ADDRESS:PORT".into());
    };
    let device = verbs::open(None, None)?;
    let (domain, mut completions) = (device.protection_domain()?, device.completion_queue(256)?);
    // A receive is posted before the pair is connected, so that the first message finds it.
    let new_pair = |port| -> Result<_, qpzero::Error> {
        let mut pair =
            domain.queue_pair(&QueuePairOptions::new(Transport::Reliable, port), &completions, &completions)?;
        pair.receives().post(domain.buffer(8)?, 0)?;
        Ok(pair)
    };

    let is_server = role == "serve";
    let (_connection, mut pair) = if is_server {
        let mut listener = device.listen(address.parse()?)?;
        println!("listening on {}", listener.address());
        let request = listener.accept(PATIENCE)?.ok_or("no client came")?;
        let mut pair = new_pair(request.port())?;
        (request.accept(&mut pair, b"")?, pair)
    } else {
        let route = device.resolve(address.parse()?, PATIENCE)?;
        let mut pair = new_pair(route.port())?;
        let connection = route.connect(&mut pair, b"", PATIENCE)?;
        pair.sends().post(Work::send(Data::inline(&1u64.to_be_bytes())))?;
        (connection, pair)
    };

    // Each end has a send and a receive to finish in every round. The server echoes a number, and the client adds one.
    let start = Instant::now();
    for _ in 0..2 * ROUNDS {
        let completion = completions.wait(PATIENCE)?.ok_or("the peer is silent")?;
        if completion.status != Status::Success {
            return Err(completion.status.to_string().into());
        }
        if completion.kind == Kind::Receive {
            let next = u64::from_be_bytes(completion.buffers[0][..].try_into()?) + u64::from(!is_server);
            pair.receives().post(completion.buffers, 0)?;
            if next <= ROUNDS {
                pair.sends().post(Work::send(Data::inline(&next.to_be_bytes())))?;
            }
        }
    }
    println!("{ROUNDS} round trips, of {:.0?} each", start.elapsed() / ROUNDS as u32);
    Ok(())
}
