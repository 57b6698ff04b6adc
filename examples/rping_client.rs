//! A client of rdma-core's `rping -s`: `rping_client connect ADDRESS:7174`. `examples/run rping_client` runs both on the
//! simulator.
//!
//! In each ping we name two regions. The server reads the first and writes its bytes to the second, and answers each time.

use std::error::Error;
use std::time::Duration;

use qpzero::verbs::{self, Access, Data, QueuePairOptions, RemoteAddress, Status, Transport, Work};

const PINGS: usize = 3;
const SIZE: usize = 64;
const PATIENCE: Duration = Duration::from_secs(60);

fn main() -> Result<(), Box<dyn Error>> {
    let address = std::env::args().nth(2).ok_or("usage: rping_client connect ADDRESS:PORT")?;
    let device = verbs::open(None, None)?;
    let (domain, mut completions) = (device.protection_domain()?, device.completion_queue(256)?);
    let route = device.resolve(address.parse()?, PATIENCE)?;
    let mut pair =
        domain.queue_pair(&QueuePairOptions::new(Transport::Reliable, route.port()), &completions, &completions)?;
    let _connection = route.connect(&mut pair, b"", PATIENCE)?;

    let (source, sink) = (domain.shared_region(SIZE, Access::READ)?, domain.shared_region(SIZE, Access::WRITE)?);
    let mut answer = domain.buffer(16)?;
    for ping in 0..PINGS {
        // The server takes it for a C string.
        let (text, mut echo) = (format!("{:.<1$}\0", format!("ping {ping}"), SIZE - 1), [0; SIZE]);
        source.write(0, text.as_bytes());
        for RemoteAddress { address, key } in [source.remote_address(), sink.remote_address()] {
            pair.receives().post(answer, 0)?;
            let message = [&address.to_be_bytes()[..], &key.to_be_bytes(), &(SIZE as u32).to_be_bytes()].concat();
            pair.sends().post(Work::send(Data::inline(&message)))?;
            // Of the two completions, only the receive has a buffer.
            let mut buffers = Vec::new();
            for _ in 0..2 {
                let done = completions.wait(PATIENCE)?.filter(|done| done.status == Status::Success);
                buffers.extend(done.ok_or("the server has gone")?.buffers.pop());
            }
            answer = buffers.pop().ok_or("the server did not answer")?;
        }
        sink.read(0, &mut echo);
        if echo != text.as_bytes() {
            return Err("a ping came back changed".into());
        }
    }
    println!("{PINGS} pings came back");
    Ok(())
}
