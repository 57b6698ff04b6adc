//! The flags that list nodes, managers, groups and members in short forms. In JSON they give whole records.

use std::collections::HashMap;

use mad::NodeKind;
use mad::attr::{PortInfo, capability};
use mad::number::stock;
use mad::sa::{McMemberRecord, NodeRecord, PortInfoRecord};

use super::args::Args;
use super::client::{Client, Query};
use super::show::{Sheet, Shown, Style, selected};
use crate::dump;
use crate::output::{Outcome, Output};

pub fn nodes(args: &Args, sa: &mut Client, style: &Style, out: &mut Output) -> Outcome {
    let word = args.words.first();
    let number = word.map_or(0, |word| stock::leading(word));
    let is_wanted = |node: &&NodeRecord| match word {
        _ if args.list => node.info().kind() == Some(NodeKind::Adapter),
        _ if args.name_of_lid => u64::from(node.lid()) == number,
        _ if args.name_of_guid => node.info().port_guid() == number,
        Some(name) => node.description().bytes() == name.as_bytes() || style.name(node) == *name,
        None => true,
    };
    let nodes: Vec<NodeRecord> = sa.all()?;
    if args.list {
        writeln!(out, "   LID \"name\"\n================");
    }
    out.list("records");
    for node in nodes.iter().filter(is_wanted).take(if args.first_lid { 1 } else { usize::MAX }) {
        out.push("records", || node.json(style));
        if args.list {
            writeln!(out, "{:6}  \"{}\"", node.lid(), style.name(node));
        } else if args.lids || args.first_lid {
            writeln!(out, "{}", node.lid());
        } else if args.guids {
            writeln!(out, "{}", dump::guid(node.info().port_guid()));
        } else if args.name_of_lid || args.name_of_guid {
            writeln!(out, "{}", style.name(node));
        } else {
            write!(out, "{}", node.text(style));
        }
    }
    Ok(())
}

pub fn managers(sa: &mut Client, style: &Style, out: &mut Output) -> Outcome {
    out.list("records");
    for (title, bit) in [("IsSM ports", capability::IS_SM), ("\nIsSMdisabled ports", capability::SM_DISABLED)] {
        let info = PortInfo::default().with_capability_mask(bit);
        let mut query = Query::default().with(PortInfoRecord::CAPABILITY_MASK, Some(info), PortInfoRecord::with_info);
        query.modifier = PortInfoRecord::MATCH_SET_BITS;
        let ports = sa.table(query)?;
        writeln!(out, "{title}");
        for port in ports {
            let info = port.info();
            let sheet = Sheet::new("PortInfoRecord dump", 24).row("EndPortLid", port.lid()).row("PortNum", port.port());
            let sheet = sheet.row("base_lid", info.lid()).row("master_sm_base_lid", info.sm_lid());
            write!(out, "{}", sheet.hex("capability_mask", info.capability_mask()).text);
            out.push("records", || port.json(style));
        }
    }
    Ok(())
}

pub fn groups(sa: &mut Client, style: &Style, out: &mut Output) -> Outcome {
    let groups: Vec<McMemberRecord> = sa.all()?;
    out.list("records");
    for group in groups {
        let sheet = Sheet::new("MCMemberRecord group dump", 24)
            .row("MGID", group.mgid())
            .hex("Mlid", group.mlid())
            .hex("Mtu", selected(group.mtu_selector(), group.mtu()))
            .hex("pkey", group.p_key())
            .hex("Rate", selected(group.rate_selector(), group.rate()))
            .hex("SL", group.sl());
        write!(out, "{}", sheet.text);
        out.push("records", || group.json(style));
    }
    Ok(())
}

pub fn members(args: &Args, sa: &mut Client, style: &Style, out: &mut Output) -> Outcome {
    let members: Vec<McMemberRecord> = sa.all()?;
    let nodes: Vec<NodeRecord> = sa.all()?;
    let nodes: HashMap<u64, &NodeRecord> = nodes.iter().map(|node| (node.info().port_guid(), node)).collect();
    let only = args.words.first().map(|word| stock::leading(word));
    out.list("records");
    for member in members.iter().filter(|member| only.is_none_or(|mlid| mlid == u64::from(member.mlid()))) {
        let name = nodes.get(&member.port_gid().guid()).map(|node| style.name(node));
        out.push("records", || {
            let mut record = member.json(style);
            record["description"] = name.clone().into();
            record
        });
        let name = name.as_deref().unwrap_or("<unknown>");
        if only.is_some() {
            writeln!(out, "\t\t{:.<24}{} ({name})", "PortGid", member.port_gid());
            continue;
        }
        let sheet = Sheet::new("MCMemberRecord member dump", 24)
            .row("MGID", member.mgid())
            .hex("Mlid", member.mlid())
            .row("PortGid", member.port_gid())
            .hex("ScopeState", member.scope() << 4 | member.join_state())
            .hex("ProxyJoin", u8::from(member.is_proxy()))
            .row("NodeDescription", name);
        write!(out, "{}", sheet.text);
    }
    Ok(())
}
