//! Linux's firmware commands and ours, on the same card, compared bit by bit.

use std::collections::{BTreeMap, BTreeSet};

use cards::Command;

use crate::differences::{Difference, Place};

const MAILBOX_BITS: usize = 4096 * 8;

/// The Q_Key with which the case `firmware_commands` of tests/verbs_cases begins and ends.
const MARK: [u8; 4] = 0x600d_cafe_u32.to_be_bytes();
/// In the names of the commands that verbs cause. The others come at any time, for MADs and for firmware's memory.
const OF_VERBS: [&str; 10] = ["QP", "CQ", "SRQ", "RMP", "MPT", "TPT", "MKEY", "MCG", "MGID", "XRCD"];

/// A command's name and its kind, and where it differs.
type Found = BTreeSet<([&'static str; 2], Place)>;

fn word_of(command: &Command, offset: usize) -> u32 {
    mad::layout::read_bits(&command.input, offset * 8, 32) as u32
}

/// What makes a command of ours and one of Linux's counterparts, besides their opcode.
fn subject(command: &Command) -> Vec<u32> {
    // An mlx5 command starts with its opcode.
    let is_mlx5 = word_of(command, 0) >> 16 == u32::from(command.opcode);
    let word = |offset: usize| word_of(command, offset);
    match command.name() {
        "QUERY_HCA_CAP" | "SET_HCA_CAP" | "QUERY_PAGES" | "MANAGE_PAGES" => vec![command.op_modifier.into()],
        "ACCESS_REG" => vec![command.op_modifier.into(), word(8)],
        // Whether it is for page requests, and whether for ports.
        "CREATE_EQ" => vec![word(0x5c) & 0xa00],
        // The service type.
        "CREATE_QP" | "RST2INIT_QP" | "INIT2RTR_QP" | "RTR2RTS_QP" if is_mlx5 => vec![word(0x18) >> 16 & 0xff],
        "MAD_IFC" if is_mlx5 => vec![command.op_modifier.into(), word(16), word(32), word(36)],
        "QUERY_PORT" | "SENSE_PORT" | "SET_PORT" | "INIT_PORT" | "CLOSE_PORT" => {
            vec![command.in_modifier]
        }
        // The place in the block of special queue pairs.
        name if name.ends_with("_QP") && name != "CONF_SPECIAL_QP" => vec![command.in_modifier % 8],
        // Whether it sets up or takes down.
        "CONF_SPECIAL_QP" => vec![(command.in_modifier == 0).into()],
        "MAP_EQ" => vec![command.in_modifier >> 31],
        "MAD_DEMUX" => vec![command.op_modifier.into()],
        // The port, then the MAD's class and method, attribute and modifier.
        "MAD_IFC" => {
            vec![command.op_modifier.into(), command.in_modifier, word(0), word(16), word(20)]
        }
        _ => Vec::new(),
    }
}

/// Every place where two commands differ: a parameter, or one bit of the mailbox.
fn compare(ours: &Command, linux: &Command) -> Vec<Place> {
    let bit = |command: &Command, at: usize| command.input.get(at / 8).is_some_and(|byte| byte << (at % 8) & 0x80 != 0);
    let length = (ours.input.len().max(linux.input.len()) * 8).min(MAILBOX_BITS);
    let parameters = [
        (ours.op_modifier != linux.op_modifier, Place::OpcodeModifier),
        (ours.in_modifier << 9 != linux.in_modifier << 9, Place::InputModifier),
        (ours.in_modifier >> 23 != linux.in_modifier >> 23, Place::ModifierFlags),
        (ours.in_param != linux.in_param, Place::Parameter),
    ];
    let parameters = parameters.into_iter().filter_map(|(differs, place)| differs.then_some(place));
    parameters.chain((0..length).filter(|&at| bit(ours, at) != bit(linux, at)).map(|at| Place::Bits(at, 1))).collect()
}

fn found_differences(ours: &[Command], linux: &[Command]) -> Found {
    let names = |commands: &[Command]| commands.iter().map(Command::name).collect::<BTreeSet<_>>();
    let mut found = BTreeSet::new();
    found.extend(names(ours).difference(&names(linux)).map(|&name| (name, Place::OnlyOurs)));
    found.extend(names(linux).difference(&names(ours)).map(|&name| (name, Place::OnlyLinux)));

    let firsts = |commands: &'_ [Command]| -> BTreeMap<_, Command> {
        commands.iter().rev().map(|command| ((command.name(), subject(command)), command.clone())).collect()
    };
    let linux_firsts = firsts(linux);
    let mut compared = BTreeSet::new();
    for (key, ours) in firsts(ours) {
        if let Some(linux) = linux_firsts.get(&key) {
            found.extend(compare(&ours, linux).into_iter().map(|place| (key.0, place)));
            compared.insert(key.0);
        }
    }
    assert_eq!(compared, &names(ours) & &names(linux), "a command that both send has no counterpart");
    found.into_iter().map(|(name, place)| ([name, ""], place)).collect()
}

/// The trace starts with a load and an unload by Linux, then by us.
pub fn assert_only_listed_differences(trace: &str, differences: &[Difference]) {
    let mut loads = Command::parse_trace(trace).unwrap();
    loads.retain(|commands| commands.iter().any(|command| command.name() == "INIT_HCA"));
    assert_listed(&found_differences(&loads[1], &loads[0]), differences);
}

/// Sets apart the commands that differ most, so that their reasons excuse no others.
fn kind(command: &Command) -> &'static str {
    let word = |offset: usize| word_of(command, offset);
    match command.name() {
        // Only a target's number has this bit.
        name if name.ends_with("_QP") && command.in_modifier >> 23 & 1 == 1 => "XRC target",
        // XRC, without a send queue.
        "CREATE_QP" if word(0x18) >> 16 & 0xff == 3 && word(0x20) >> 15 & 1 == 1 => "XRC target",
        // Its translations are pages.
        "CREATE_MKEY" if word(0x10) >> 8 & 3 == 1 => "region",
        _ => "",
    }
}

/// The trace has the case `firmware_commands` on our driver, and later on Linux's. Commands of one name are compared in
/// their order.
pub fn assert_verbs_differ_only_as_listed(trace: &str, differences: &[Difference]) {
    let commands = Command::parse_trace(trace).unwrap().concat();
    let is_mark =
        |command: &Command| command.name() == "RST2INIT_QP" && command.input.chunks(4).any(|word| word == MARK);
    let [_, ours, _, linux, _] = commands.split(is_mark).collect::<Vec<_>>()[..] else {
        panic!("the case did not run twice")
    };
    let names = ours.iter().chain(linux).map(Command::name);
    let mut found = Found::new();
    for name in names.filter(|name| name.split('_').any(|word| OF_VERBS.contains(&word))).collect::<BTreeSet<_>>() {
        let [ours, linux] =
            [ours, linux].map(|all| all.iter().filter(|command| command.name() == name).collect::<Vec<_>>());
        let amount = match (ours.len(), linux.len()) {
            (0, _) => Some(Place::OnlyLinux),
            (_, 0) => Some(Place::OnlyOurs),
            (ours, linux) => (ours != linux).then_some(Place::Count),
        };
        found.extend(amount.map(|place| ([name, ""], place)));
        for (ours, linux) in ours.into_iter().zip(linux) {
            assert_eq!((ours.status, linux.status), (0, 0), "{name}");
            found.extend(compare(ours, linux).into_iter().map(|place| ([name, kind(ours)], place)));
        }
    }
    assert_listed(&found, differences);
}

/// Every difference must be listed with its reason, and everything listed must still differ.
fn assert_listed(found: &Found, differences: &[Difference]) {
    let explains = |listed: &Difference, (names, place): &([&str; 2], Place)| {
        names.iter().any(|name| listed.commands.contains(name)) && listed.place.covers(*place)
    };
    let unexplained = found.iter().filter(|found| !differences.iter().any(|listed| explains(listed, found)));
    let unexplained: Vec<_> = unexplained.map(|([name, kind], place)| format!("{name} {place} {kind}")).collect();
    let stale =
        differences.iter().filter(|listed| !listed.may_agree && !found.iter().any(|found| explains(listed, found)));
    let stale: Vec<_> =
        stale.map(|listed| format!("{:?} {}: {}", listed.commands, listed.place, listed.reason)).collect();
    assert!(unexplained.is_empty() && stale.is_empty(), "not listed: {unexplained:#?}\nno longer so: {stale:#?}");
}
