//! How the switches of each shape are cabled.

use fastrand::Rng;

use super::plan::{Plan, addressable, buildable};

/// Hosts on each switch of a torus or a random fabric.
const DEFAULT_HOSTS: usize = 2;

/// Four leaves with four hosts each under two spines. The first host has a port on two leaves.
pub fn demo() -> Result<Plan, String> {
    let mut plan = Plan::with_radix(12);
    let leaves = [1, 2, 3, 4].map(|leaf| plan.switch(format!("leaf-{leaf}"), 4));
    let spines = [1, 2].map(|spine| plan.switch(format!("spine-{spine}"), 0));
    for leaf in leaves {
        spines.into_iter().flat_map(|spine| [spine; 2]).for_each(|spine| plan.cable(leaf, spine));
    }
    plan.second_port = Some(leaves[1]);
    Ok(plan)
}

/// The largest non-blocking tree of `levels` levels that switches of `ports` ports make.
pub fn fat_tree(ports: usize, levels: usize) -> Result<Plan, String> {
    if !ports.is_multiple_of(2) || ports < 4 {
        return Err("a fat tree's switches need an even number of ports, 4 or more".into());
    }
    let half = usize::from(buildable(ports)?) / 2;
    let tops = addressable(half.checked_pow(levels as u32 - 1))?;
    addressable(tops.checked_mul(2 * levels - 1))?;
    let mut plan = Plan::with_radix(ports);
    for level in 0..levels {
        let is_top = level == levels - 1;
        let hosts = match level {
            0 if is_top => ports,
            0 => half,
            _ => 0,
        };
        for index in 1..=if is_top { tops } else { 2 * tops } {
            let name = match level {
                0 => format!("leaf-{index}"),
                _ if is_top => format!("spine-{index}"),
                _ => format!("level{}-{index}", level + 1),
            };
            plan.switch(name, hosts);
        }
    }
    for level in 0..levels - 1 {
        // Switches of one group have the same leaves below them.
        let group_size = half.pow(level as u32);
        for index in 0..2 * tops {
            let (group, position) = (index / group_size, index % group_size);
            let upper_group = if level + 2 == levels { 0 } else { group / half };
            for uplink in 0..half {
                let upper = (upper_group * group_size + position) * half + uplink;
                plan.cable(2 * tops * level + index, 2 * tops * (level + 1) + upper);
            }
        }
    }
    Ok(plan)
}

/// Leaves under director switches, each a two-level tree of line cards and spines. Every leaf has
/// `uplinks` cables, dealt to the directors in turn and there to whichever line card has room.
pub fn directors(leaves: usize, uplinks: usize, directors: usize, random: &mut Rng) -> Result<Plan, String> {
    if directors > uplinks {
        return Err("each leaf needs an uplink to every director".into());
    }
    buildable(2 * uplinks)?;
    let cards = (leaves * uplinks.div_ceil(directors)).div_ceil(uplinks) + 1;
    buildable(cards)?;
    addressable(Some(leaves + directors * (cards + uplinks)))?;
    let mut plan = Plan::default();
    for leaf in 1..=leaves {
        plan.switch(format!("leaf-{leaf}"), uplinks);
    }
    for director in 0..directors {
        let mut add = |role: &str, count: usize| -> Vec<usize> {
            (1..=count).map(|slot| plan.switch(format!("director-{}-{role}-{slot}", director + 1), 0)).collect()
        };
        let (cards, spines) = (add("card", cards), add("spine", uplinks));
        let mut sockets = cards.repeat(uplinks);
        random.shuffle(&mut sockets);
        let cables = (0..leaves).flat_map(|leaf| (director..uplinks).step_by(directors).map(move |_| leaf));
        cables.zip(sockets).for_each(|(leaf, card)| plan.cable(leaf, card));
        for card in cards {
            spines.iter().for_each(|&spine| plan.cable(card, spine));
        }
    }
    Ok(plan)
}

pub fn torus(sizes: &[usize]) -> Result<Plan, String> {
    let count = addressable(sizes.iter().try_fold(1_usize, |count, &size| count.checked_mul(size)))?;
    let mut plan = numbered_switches(count);
    let mut stride = 1;
    for &size in sizes.iter().filter(|&&size| size > 1) {
        for switch in 0..count {
            let position = switch / stride % size;
            if position + 1 < size {
                plan.cable(switch, switch + stride);
            } else if size > 2 {
                plan.cable(switch, switch - position * stride);
            }
        }
        stride *= size;
    }
    Ok(plan)
}

/// Fully meshed groups, with one link between every two groups.
pub fn dragonfly(group_size: usize, global_links: usize) -> Result<Plan, String> {
    buildable(group_size + 2 * global_links - 1)?;
    let groups = group_size * global_links + 1;
    crate::check_port_total(addressable(Some(groups * group_size))? * (group_size + global_links - 1))?;
    let mut plan = Plan::default();
    for group in 0..groups {
        for member in 0..group_size {
            let switch = plan.switch(format!("group-{}-{}", group + 1, member + 1), global_links);
            (switch - member..switch).for_each(|earlier| plan.cable(earlier, switch));
        }
    }
    for high in 0..groups {
        for low in 0..high {
            plan.cable(low * group_size + (high - 1) / global_links, high * group_size + low / global_links);
        }
    }
    Ok(plan)
}

/// A random tree, and then random cables until switches have about `degree` of them.
pub fn random(switches: usize, degree: usize, random: &mut Rng) -> Result<Plan, String> {
    buildable(degree)?;
    crate::check_port_total(switches * degree)?;
    let mut plan = numbered_switches(addressable(Some(switches))?);
    let mut sockets: Vec<usize> = vec![0; degree];
    for switch in 1..switches {
        let earlier = if sockets.is_empty() { switch - 1 } else { sockets.swap_remove(random.usize(..sockets.len())) };
        plan.cable(earlier, switch);
        sockets.extend(std::iter::repeat_n(switch, degree - 1));
    }
    random.shuffle(&mut sockets);
    sockets.chunks_exact(2).filter(|pair| pair[0] != pair[1]).for_each(|pair| plan.cable(pair[0], pair[1]));
    Ok(plan)
}

fn numbered_switches(count: usize) -> Plan {
    let mut plan = Plan::default();
    for switch in 1..=count {
        plan.switch(format!("switch-{switch}"), DEFAULT_HOSTS);
    }
    plan
}
