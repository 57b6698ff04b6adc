//! The commands that Linux sent to a real card, sent to the model, and the answers of the two compared.
//!
//! The trace is src/apps/mellanox/trace-mlx5_core.txt.gz of the Snabb project: a ConnectX-4 Lx, from ENABLE_HCA to its
//! last event queue. It is not part of this project. `QPZERO_MLX5_TRACE` names a copy.

use std::collections::BTreeSet;
use std::io::Write;
use std::ops::Range;
use std::process::Command;

use super::rig::*;

/// A command's first two words, the bits of its answer that differ, and why.
type Difference = ([u32; 2], Range<usize>, &'static str);

const CLOCK: &str = "device_frequency_khz: that firmware was too old for it, and Linux warns without it";
const ATOMICS: &str = "atomics in host order: that firmware lacked them, and Linux offers no atomics without";
const LOOPBACK: &str = "self_lb_en_modifiable: that firmware lacked it, and Linux warns without it";
const CHAINS: &str = "a table for misses: that firmware did not offer it, and Linux now uses it without asking";
const DIFFERENCES: [Difference; 9] = [
    ([QUERY_HCA_CAP << 16, 2], 0x88..0x89, LOOPBACK),
    ([QUERY_HCA_CAP << 16, 3], 0x88..0x89, LOOPBACK),
    ([QUERY_HCA_CAP << 16, 14], 0x285..0x287, CHAINS),
    ([QUERY_HCA_CAP << 16, 15], 0x285..0x287, CHAINS),
    ([QUERY_HCA_CAP << 16, 0], 0x560..0x580, CLOCK),
    ([QUERY_HCA_CAP << 16, 1], 0x560..0x580, CLOCK),
    ([QUERY_HCA_CAP << 16, 6], 0xc6..0xc7, ATOMICS),
    ([QUERY_HCA_CAP << 16, 7], 0xc6..0xc7, ATOMICS),
    ([0x101 << 16, 0], 0x800..0x880, "the board id, by which programs tell the model from a card"),
];

/// Each dump of the kernel's log: a queue entry, and then blocks of 576 bytes.
fn dumps(log: &str) -> Vec<Vec<u8>> {
    let mut dumps: Vec<Vec<u8>> = Vec::new();
    for line in log.lines() {
        let words: Vec<&str> = line.split_once("] ").map_or("", |(_, rest)| rest).split(' ').collect();
        let numbers: Option<Vec<u32>> = words[1..].iter().map(|word| u32::from_str_radix(word, 16).ok()).collect();
        match (dumps.last_mut(), numbers) {
            _ if line.contains("dump command") => dumps.push(Vec::new()),
            (Some(dump), Some(numbers)) if numbers.len() == 4 => {
                dump.extend(numbers.into_iter().flat_map(u32::to_be_bytes))
            }
            _ => {}
        }
    }
    dumps
}

/// The input or output in a dump. The log leaves out a few blocks, all of page lists or of a register of zeros.
fn message(dump: &[u8], head: usize, length: usize) -> Vec<u8> {
    let mut message = dump[head..head + 16].to_vec();
    message.extend(dump[0x40..].chunks(576).flat_map(|block| &block[..block.len().min(512)]));
    message.resize(word(dump, length) as usize, 0);
    message
}

/// Puts our memory in the place of the traced machine's.
fn relocate(rig: &mut Rig, input: &mut Vec<u8>) {
    match word(input, 0) >> 16 {
        MANAGE_PAGES => *input = rig.pages(word(input, 12) as usize),
        CREATE_EQ => {
            let ring = rig.pci.allocate_dma(PAGE << input[0x28]).unwrap();
            ring.write(0, &vec![1; ring.size()]);
            input[0x110..].copy_from_slice(&ring.address().to_be_bytes());
            rig.given.push(ring);
        }
        _ => {}
    }
}

#[test]
fn the_model_answers_as_a_real_card_did_but_for_known_reasons() {
    let Some(path) = std::env::var_os("QPZERO_MLX5_TRACE") else {
        let _ = writeln!(std::io::stderr(), "SKIPPED mlx5::replay: QPZERO_MLX5_TRACE names no trace of a real card");
        return;
    };
    let log = Command::new("gzip").arg("-dcf").arg(&path).output().unwrap();
    let dumps = dumps(&String::from_utf8_lossy(&log.stdout));
    assert_eq!(dumps.len(), 2 * 42, "{path:?} is not the trace");

    let mut rig = Rig::at(&Rig::new("connectx4").simulator, "host-9", "connectx4", true);
    let (mut used, mut unexplained) = (BTreeSet::new(), Vec::new());
    for pair in dumps.chunks_exact(2) {
        let (mut input, real) = (message(&pair[0], 0x10, 0x04), message(&pair[1], 0x20, 0x38));
        relocate(&mut rig, &mut input);
        let (ours, head) = (rig.exchange(0, &input, real.len()), [word(&input, 0), word(&input, 4)]);
        for bit in (0..8 * real.len()).filter(|bit| (ours[bit / 8] ^ real[bit / 8]) << (bit % 8) & 0x80 != 0) {
            match DIFFERENCES.iter().position(|(command, bits, _)| *command == head && bits.contains(&bit)) {
                Some(index) => _ = used.insert(index),
                None => unexplained.push(format!("bit {bit:#x} of the answer to {head:08x?}")),
            }
        }
    }
    rig.broke(&[]);
    assert_eq!(unexplained, [""; 0]);
    for (index, (.., reason)) in DIFFERENCES.iter().enumerate() {
        assert!(used.contains(&index), "no difference is left for: {reason}");
    }
}
