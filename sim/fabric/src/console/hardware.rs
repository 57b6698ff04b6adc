//! Commands that set what cables, sensors and firmware report.

use mad::number;

use super::faults::cable;
use super::{CommandError, Outcome, Words};
use crate::hardware::{Board, FANS};
use crate::network::Network;

fn within(word: &str, range: std::ops::RangeInclusive<f64>) -> Option<f64> {
    word.parse().ok().filter(|value| range.contains(value))
}

fn celsius(words: &mut Words) -> Result<f64, CommandError> {
    words.value("a temperature from -127 to 127", |word| within(word, -127.0..=127.0))
}

fn dbm(words: &mut Words) -> Result<f64, CommandError> {
    words.value("a power from -40 to 8 dBm", |word| within(word, -40.0..=8.0))
}

fn label(words: &mut Words) -> Result<String, CommandError> {
    let text = words.quoted()?;
    if text.len() > 16 { Err(words.mistake("a module holds 16 bytes of a name")) } else { Ok(text.into()) }
}

/// What names the cable holds for both ends. A measurement is this end's, and makes the cable optical.
pub fn module(network: &mut Network, words: &mut Words) -> Outcome {
    let [port, peer] = cable(network, words)?;
    let (Some(mut near), Some(far)) = (network.module(port), network.module(peer)) else { return Ok(String::new()) };
    near.has_memory = true;
    loop {
        match words.value("a setting", |word| Some(word.to_ascii_lowercase()))?.as_str() {
            "vendor" => near.vendor = label(words)?,
            "part" => near.part = label(words)?,
            "serial" => near.serial = label(words)?,
            "length" => near.meters = words.value("a length of up to 255 m", number::decimal)?,
            "copper" => near.is_optical = false,
            "optical" => near.is_optical = true,
            "none" => near.has_memory = false,
            "temperature" => (near.celsius, near.is_optical) = (celsius(words)?, true),
            "rx" => (near.receive_dbm, near.is_optical) = (dbm(words)?, true),
            "tx" => (near.transmit_dbm, near.is_optical) = (dbm(words)?, true),
            other => return Err(words.mistake(format!("a cable has no '{other}'"))),
        }
        if words.is_done() {
            break;
        }
    }
    let mut mirrored = near.clone();
    (mirrored.celsius, mirrored.receive_dbm, mirrored.transmit_dbm) = (far.celsius, far.receive_dbm, far.transmit_dbm);
    network.modules.extend([(port, near), (peer, mirrored)]);
    Ok(String::new())
}

fn change_board(
    network: &mut Network,
    words: &mut Words,
    change: impl FnOnce(&mut Board, &mut Words, bool) -> Result<(), CommandError>,
) -> Outcome {
    let node = words.node(network)?;
    let mut board = network.board(node);
    change(&mut board, words, network.is_switch(node))?;
    words.finish()?;
    network.boards.insert(node, board);
    Ok(String::new())
}

fn require_sensors(board: &Board) -> Result<(), CommandError> {
    const CAUSE: &str = "this node has no sensors; Mellanox's switches have them, and its adapters from Connect-IB on";
    if board.firmware.is_some() && board.has_registers { Ok(()) } else { Err(CommandError(CAUSE.into())) }
}

pub fn temperature(network: &mut Network, words: &mut Words) -> Outcome {
    change_board(network, words, |board, words, _| {
        board.celsius = celsius(words)?;
        require_sensors(board)
    })
}

pub fn fan(network: &mut Network, words: &mut Words) -> Outcome {
    change_board(network, words, |board, words, is_switch| {
        let fan: usize =
            words.value("a fan from 1 to 4", |word| number::decimal(word).filter(|fan| (1..=FANS).contains(fan)))?;
        board.fans[fan - 1] = words.value("a speed of up to 65535", number::decimal)?;
        if is_switch { require_sensors(board) } else { Err(CommandError("only a switch has fans".into())) }
    })
}

pub fn firmware(network: &mut Network, words: &mut Words) -> Outcome {
    let version = |word: &str| word.split('.').map(number::decimal).collect::<Option<Vec<u16>>>()?.try_into().ok();
    change_board(network, words, |board, words, _| {
        board.firmware =
            if words.keyword("none") { None } else { Some(words.value("a version such as 2.42.5000", version)?) };
        Ok(())
    })
}
