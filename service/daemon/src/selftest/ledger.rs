//! Whether an unload has undone all that firmware was told to do. A card does not complain if it has not, so this goes by
//! the record of commands.

use std::collections::BTreeMap;

use connectx::TracedCommand;

/// The starts of the names of a command and of the one that undoes it. The rest names the object.
const INVERSES: [(&str, &str); 9] = [
    ("MAP_", "UNMAP_"),
    ("SW2HW_", "HW2SW_"),
    ("CREATE_", "DESTROY_"),
    ("ALLOC_", "DEALLOC_"),
    ("ENABLE_", "DISABLE_"),
    ("INIT_", "CLOSE_"),
    ("INIT_", "TEARDOWN_"),
    ("RST2INIT_", "2RST_"),
    ("ATTACH_TO_", "DETACH_FROM_"),
];
/// The bit of mlx4's input modifier with which MAP_EQ is its own inverse (Linux mlx4/eq.c `mlx4_MAP_EQ`).
const UNMAP_EVENTS: u32 = 1 << 31;

/// The commands that succeeded more often than their inverses.
pub fn not_undone(commands: &[TracedCommand]) -> Vec<String> {
    let mut open = BTreeMap::<String, i32>::new();
    for command in commands.iter().filter(|command| command.status == Some(0)) {
        let unmaps_events = command.name == "MAP_EQ" && command.input_modifier & UNMAP_EVENTS != 0;
        let name = if unmaps_events { "UNMAP_EQ" } else { command.name };
        let entry = INVERSES.iter().find_map(|(does, undoes)| match name.strip_prefix(undoes) {
            Some(object) => Some((format!("{does}{object}"), -1)),
            None => name.starts_with(does).then(|| (name.into(), 1)),
        });
        entry.into_iter().for_each(|(name, change)| *open.entry(name).or_default() += change);
    }
    open.into_iter().filter(|(_, count)| *count > 0).map(|(name, _)| name).collect()
}

#[cfg(test)]
mod tests {
    use connectx::{Options, Trace};

    use super::*;
    use crate::machine::{ClaimedCard, SimulatedMachine, Simulation};

    #[test]
    fn each_command_that_an_unload_leaves_out_is_missed() {
        for profile in ["connectx3", "connectx6"] {
            let profile = cards::Profile::named(profile).unwrap();
            let simulation = Simulation { topology: "demo".into(), profile, at: None, console: false };
            let (device, trace) = (SimulatedMachine::start(&simulation).unwrap().open().unwrap(), Trace::default());
            let card = connectx::load(device, &Options { trace: Some(trace.clone()), ..Options::default() }).unwrap();
            let loading = trace.commands().len();
            card.unload().unwrap();
            let all = trace.commands();
            assert_eq!(not_undone(&all), [""; 0]);
            assert!(all.len() > loading + 10);
            // mlx5 counts its pages itself, and CLOSE_HCA ends mlx4's special queue pairs.
            let is_counted = |index: &usize| !["MANAGE_PAGES", "CONF_SPECIAL_QP"].contains(&all[*index].name);
            for index in (loading..all.len()).filter(is_counted) {
                let without = [&all[..index], &all[index + 1..]].concat();
                assert_eq!(not_undone(&without).len(), 1, "{}", all[index].name);
            }
        }
    }
}
