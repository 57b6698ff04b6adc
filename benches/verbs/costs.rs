//! A user's program, whose instructions `run` has callgrind count. Each `counted_*` function is one row, and handles
//! [`BATCH`] requests.

use std::hint::black_box;
use std::time::Duration;

use qpzero::verbs::{
    self, Access, Buffer, CompletionQueue, Data, QueuePair, QueuePairOptions, RemoteAddress, Status, Transport, Work,
};

const BATCH: usize = 32;
const ROUNDS: usize = 4;
const SIZE: usize = 32;
const SETTLE: Duration = Duration::from_millis(40);

struct Program {
    pair: QueuePair,
    sent: CompletionQueue,
    received: CompletionQueue,
    pool: Vec<Buffer>,
    /// Its length is not known to the compiler.
    message: Vec<u8>,
    remote: RemoteAddress,
}

fn batch_of(pool: &mut Vec<Buffer>) -> impl Iterator<Item = Buffer> {
    pool.drain(pool.len() - BATCH..)
}

macro_rules! counted {
    ($($name:ident($program:pat) $body:block)*) => {$(
        #[inline(never)]
        fn $name($program: &mut Program) {
            $body
            // Neither a tail call, nor the same code as another.
            black_box(stringify!($name));
        }
    )*};
}

#[inline(always)]
fn take(queue: &mut CompletionQueue, pool: &mut Vec<Buffer>) {
    for _ in 0..BATCH {
        let Some(mut completion) = queue.poll().unwrap() else { panic!("the simulator is too slow; try again") };
        assert!(completion.status == Status::Success);
        if let Some(buffer) = completion.buffers.pop() {
            pool.push(buffer);
        }
    }
}

counted! {
    counted_receive_alone(Program { pair, pool, .. }) {
        for buffer in batch_of(pool) {
            pair.receives().post(buffer, 0).unwrap();
        }
    }
    counted_receive_batch(Program { pair, pool, .. }) {
        pair.receives().post_all(batch_of(pool).map(|buffer| (buffer, 0))).unwrap();
    }
    counted_inline_alone(Program { pair, message, .. }) {
        for _ in 0..BATCH {
            pair.sends().post(Work::send(Data::inline(message))).unwrap();
        }
    }
    counted_inline_batch(Program { pair, message, .. }) {
        pair.sends().post_all((0..BATCH).map(|_| Work::send(Data::inline(message)))).unwrap();
    }
    counted_send_alone(Program { pair, pool, .. }) {
        for buffer in batch_of(pool) {
            pair.sends().post(Work::send(buffer)).unwrap();
        }
    }
    counted_send_batch(Program { pair, pool, .. }) {
        pair.sends().post_all(batch_of(pool).map(Work::send)).unwrap();
    }
    counted_write_alone(Program { pair, pool, remote, .. }) {
        for buffer in batch_of(pool) {
            pair.sends().post(Work::write(buffer, *remote)).unwrap();
        }
    }
    counted_write_batch(Program { pair, pool, remote, .. }) {
        pair.sends().post_all(batch_of(pool).map(|buffer| Work::write(buffer, *remote))).unwrap();
    }
    // There is one way to poll, so it stands in both rows.
    counted_sent_alone(Program { sent, pool, .. }) { take(sent, pool); }
    counted_sent_batch(Program { sent, pool, .. }) { take(sent, pool); }
    counted_received_alone(Program { received, pool, .. }) { take(received, pool); }
    counted_received_batch(Program { received, pool, .. }) { take(received, pool); }
    counted_empty_alone(Program { sent, .. }) {
        for _ in 0..BATCH {
            assert!(sent.poll().unwrap().is_none());
        }
    }
}

type Step = fn(&mut Program);

fn main() -> Result<(), qpzero::Error> {
    let device = verbs::open(None, None)?;
    let (domain, sent, received) =
        (device.protection_domain()?, device.completion_queue(128)?, device.completion_queue(128)?);
    let mut pair = domain.queue_pair(&QueuePairOptions::new(Transport::Reliable, 1), &sent, &received)?;
    pair.connect(&pair.endpoint()?)?;
    let (mut memory, region) = (domain.buffer(3 * BATCH * SIZE)?, domain.shared_region(SIZE, Access::WRITE)?);
    let pool = (0..3 * BATCH).rev().map(|index| memory.split_off(index * SIZE)).collect();
    let mut program = Program { pair, sent, received, pool, message: vec![7; SIZE], remote: region.remote_address() };
    let alone: [Step; 3] = [counted_receive_alone, counted_sent_alone, counted_received_alone];
    let batch: [Step; 3] = [counted_receive_batch, counted_sent_batch, counted_received_batch];
    let rounds: [(Step, _, _); 6] = [
        (counted_inline_alone, alone, true),
        (counted_inline_batch, batch, true),
        (counted_send_alone, alone, true),
        (counted_send_batch, batch, true),
        (counted_write_alone, alone, false),
        (counted_write_batch, batch, false),
    ];
    for (post, [receive, sent, received], is_received) in rounds.into_iter().cycle().take(ROUNDS * rounds.len()) {
        is_received.then_some(receive).into_iter().chain([post]).for_each(|step| step(&mut program));
        std::thread::sleep(SETTLE);
        let polls = [sent].into_iter().chain(is_received.then_some(received));
        polls.chain([counted_empty_alone as Step]).for_each(|step| step(&mut program));
    }
    Ok(())
}
