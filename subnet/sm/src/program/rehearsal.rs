//! The steps of a dry run, which note what others would write.

use std::collections::BTreeSet;

use super::{Context, Plan, p_keys, steps};

/// Where a dry run gets the tables that the nodes hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rehearsal {
    Reading,
    FromMemory,
}

pub(super) fn note_changes(context: &mut Context, plan: &mut Plan) {
    let restarted = steps::links_to_restart(context).into_iter();
    plan.forecast.restarted_links = restarted.map(|(near, _)| context.subnet.fabric.link_name(near)).collect();

    for (id, _) in context.ports() {
        plan.p_keys_read.extend(context.subnet.tables(id).p_keys.as_ref().map(|table| (id, table.to_vec())));
    }
    let keys = |table: &[u16]| table.iter().copied().filter(|key| key & 0x7fff != 0).collect::<BTreeSet<_>>();
    let end_ports = context.subnet.topology().end_ports();
    let held: Vec<_> = end_ports.filter_map(|port| Some((port, keys(plan.p_keys_read.get(&port)?)))).collect();
    p_keys::write(context, plan, &mut Vec::new());
    for (port, before) in held {
        let after = keys(context.subnet.pkeys(port));
        let list = |verb, these: &BTreeSet<u16>, others| {
            let keys: Vec<_> = these.difference(others).map(|key| format!("{key:#06x}")).collect();
            (!keys.is_empty()).then(|| format!("{verb} {}", keys.join(" ")))
        };
        let changes: Vec<_> =
            [list("gains", &after, &before), list("loses", &before, &after)].into_iter().flatten().collect();
        if !changes.is_empty() {
            plan.forecast.p_key_changes.push(format!(
                "{}: {}",
                context.subnet.topology().port_name(port),
                changes.join(", ")
            ));
        }
    }
}
