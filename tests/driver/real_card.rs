//! Our mlx5 load beside the commands that Linux sent to a real ConnectX-4 Lx: their order, and every bit of their inputs.
//!
//! The trace is src/apps/mellanox/trace-mlx5_core.txt.gz of the Snabb project, and is not part of this one.
//! `QPZERO_MLX5_TRACE` names a copy. It ends with the last event queue, and so does the comparison.

use std::collections::BTreeSet;
use std::io::Write;
use std::ops::Range;

use cards::Command;

use crate::rig::Rig;

/// Commands that one side sends more often than the other: their name and variant, how many more of ours there are,
/// and why.
#[rustfmt::skip]
const COUNTS: [(&str, u16, isize, &str); 10] = [
    ("QUERY_HCA_CAP", 0, -2, "Linux reads the highest values too, and we raise no limit"),
    ("QUERY_HCA_CAP", 2, -1, "Ethernet offloads, which we do not use"),
    ("QUERY_HCA_CAP", 3, -1, "the same, as they are set"),
    ("QUERY_HCA_CAP", 6, -1, "the highest values for atomics"),
    ("QUERY_HCA_CAP", 7, 1, "we look at atomics before INIT_HCA as well, as Linux does now"),
    ("SET_HCA_CAP", 6, 1, "we ask for atomics in host order, as Linux does now; that firmware had none"),
    ("QUERY_HCA_CAP", 8, -1, "RoCE, which we do not have"),
    ("QUERY_HCA_CAP", 9, -1, "the same, as it is set"),
    ("QUERY_HCA_CAP", 14, -1, "the limits of flow tables, of which we use one entry"),
    ("QUERY_HCA_CAP", 15, -1, "the same, as they are set"),
];
const REPEATED: [(&str, &str); 2] = [
    ("ALLOC_UAR", "one page of doorbells serves all the driver's own queues"),
    ("CREATE_EQ", "we poll commands, and our queue for events serves completions too"),
];
#[rustfmt::skip]
const BITS: [(&str, Range<usize>, &str); 6] = [
    ("SET_HCA_CAP", 0x11b..0x120, "log_max_qp: Linux raises it to 17, and we keep firmware's 14"),
    ("SET_HCA_CAP", 0x560..0x580, "we write back what we read, and the model has a clock rate that that firmware lacked"),
    ("CREATE_EQ", 0xe3..0xe8, "the size: our queue for events also serves completions"),
    ("CREATE_EQ", 0x134..0x140, "the interrupt vector: we have one"),
    ("CREATE_EQ", 0x143..0x148, "the page size: that Linux had each ring in one piece, and we list pages of 4 KiB"),
    ("CREATE_EQ", 0x2e0..0x300, "the events: none for SRQs"),
];

/// The input of each command in the kernel's log, which dumps a queue entry and then blocks of 576 bytes.
fn traced(log: &str) -> Vec<Command> {
    let dumps = log.split("dump command").skip(1).filter(|dump| dump.lines().next().unwrap().ends_with("INPUT"));
    let parse = |dump: &str| {
        let rows = dump.lines().filter_map(|line| line.split_once("] ")?.1.split_once(": "));
        let rows = rows.filter(|(offset, _)| u32::from_str_radix(offset, 16).is_ok());
        let words = rows.flat_map(|(_, row)| row.split(' ')).map(|word| u32::from_str_radix(word, 16).unwrap());
        let bytes: Vec<u8> = words.flat_map(u32::to_be_bytes).collect();
        let half = |offset: usize| u16::from_be_bytes([bytes[offset], bytes[offset + 1]]);
        let mut input = bytes[0x10..0x20].to_vec();
        input.extend(bytes[0x40..].chunks(576).flat_map(|block| &block[..block.len().min(512)]));
        Command { opcode: half(0x10), op_modifier: half(0x16), input, ..Command::default() }
    };
    dumps.map(parse).collect()
}

fn kind(command: &Command) -> (&'static str, u16) {
    (command.name(), command.op_modifier)
}

/// Without the addresses of pages, which are each machine's own.
fn fields(command: &Command) -> &[u8] {
    let length = match command.name() {
        "MANAGE_PAGES" => 16,
        "CREATE_EQ" => 0x110,
        _ => usize::MAX,
    };
    &command.input[..length.min(command.input.len())]
}

#[test]
fn our_load_is_that_of_a_real_card_but_for_known_reasons() {
    let Some(path) = std::env::var_os("QPZERO_MLX5_TRACE") else {
        let _ = writeln!(std::io::stderr(), "SKIPPED real_card: QPZERO_MLX5_TRACE names no trace of a real card");
        return;
    };
    let log = std::process::Command::new("gzip").arg("-dcf").arg(&path).output().unwrap();
    let mut real = traced(&String::from_utf8_lossy(&log.stdout));
    assert_eq!(real.len(), 42, "{path:?} is not the trace");
    // The card was an Ethernet one.
    let rig = Rig::ethernet("connectx4");
    let _card = rig.load();
    let mut ours = rig.model.commands();
    ours.truncate(ours.iter().rposition(|command| command.name() == "CREATE_EQ").unwrap() + 1);

    for (name, variant, surplus, reason) in COUNTS {
        let count = |commands: &[Command]| commands.iter().filter(|command| kind(command) == (name, variant)).count();
        assert_eq!(count(&ours) as isize - count(&real) as isize, surplus, "{name} {variant}: {reason}");
        let more = if surplus > 0 { &mut ours } else { &mut real };
        for _ in 0..surplus.abs() {
            more.remove(more.iter().position(|command| kind(command) == (name, variant)).unwrap());
        }
    }
    // Linux's first event queue is for commands. Its next two are for events and for pages, as ours are.
    real.remove(real.iter().position(|command| command.name() == "CREATE_EQ").unwrap());
    for (name, reason) in REPEATED {
        let kept = ours.iter().filter(|command| command.name() == name).count();
        let mut seen = 0;
        real.retain(|command| {
            seen += usize::from(command.name() == name);
            command.name() != name || seen <= kept
        });
        assert!(seen > kept, "no difference is left for: {reason}");
    }
    assert_eq!(ours.iter().map(kind).collect::<Vec<_>>(), real.iter().map(kind).collect::<Vec<_>>());

    let (mut used, mut unexplained) = (BTreeSet::new(), Vec::new());
    for (ours, real) in ours.iter().zip(&real) {
        let bit = |command, at| mad::layout::read_bits(fields(command), at, 1);
        for at in (0..8 * fields(ours).len().max(fields(real).len())).filter(|&at| bit(ours, at) != bit(real, at)) {
            match BITS.iter().position(|(name, bits, _)| *name == ours.name() && bits.contains(&at)) {
                Some(index) => _ = used.insert(index),
                None => unexplained.push(format!("bit {at:#x} of {}", ours.name())),
            }
        }
    }
    let stale: Vec<_> = (0..BITS.len()).filter(|index| !used.contains(index)).map(|index| BITS[index].2).collect();
    assert!(unexplained.is_empty() && stale.is_empty(), "not listed: {unexplained:#?}\nno longer so: {stale:#?}");
}
