//! The grammar of `qos-policy.conf` (OpenSM, doc/QoS_management_in_OpenSM.txt and
//! osm_qos_parser_l.l): sections of blocks of `field: value` lines.

use fabric::text;
use mad::NodeKind;

use super::{Finding, Level, PortGroup, QosPolicy, Ranges, Rule, ulps};
use crate::policy_text::{self, bounded};

/// A `field: value` line. The field is in lower case.
struct Field {
    line: usize,
    name: String,
    value: String,
}

/// The lines between a keyword and its `end-` keyword.
struct Block {
    line: usize,
    fields: Vec<Field>,
}

#[derive(Default)]
struct Sections {
    groups: Vec<Block>,
    levels: Vec<Block>,
    rules: Vec<Block>,
    ulps: Vec<Field>,
    /// The first line inside `qos-setup`.
    setup: Option<usize>,
}

/// A line and what is wrong with it.
type Fault = (usize, String);

pub(super) fn parse(file: &str, text: &str) -> Result<QosPolicy, Finding> {
    let mut warnings = Vec::new();
    let finding = |(line, message)| Finding::new(file, line, message);
    let policy = sections(text).and_then(|sections| policy(&sections, &mut warnings)).map_err(finding)?;
    Ok(QosPolicy { warnings: warnings.into_iter().map(finding).collect(), ..policy })
}

/// The lines of the file, with a list that goes on after a comma joined into one.
fn statements(content: &str) -> Result<Vec<(usize, String)>, Fault> {
    let mut joined: Vec<(usize, String)> = Vec::new();
    for (number, line) in text::statements(content) {
        // A `use` field is a comment.
        if !line.split_once(':').is_some_and(|(name, _)| name.trim().eq_ignore_ascii_case("use")) {
            text::check_decoded(line).map_err(|cause| (number, cause.to_owned()))?;
        }
        match joined.last_mut() {
            Some((_, last)) if last.ends_with(',') && !line.contains(':') && !line.starts_with("end-") => {
                last.push_str(line);
            }
            _ => joined.push((number, line.to_owned())),
        }
    }
    Ok(joined)
}

fn sections(text: &str) -> Result<Sections, Fault> {
    let mut sections = Sections::default();
    let mut statements = statements(text)?.into_iter();
    while let Some((line, word)) = statements.next() {
        let name = word.to_ascii_lowercase();
        let blocks = match name.as_str() {
            "port-groups" => &mut sections.groups,
            "qos-levels" => &mut sections.levels,
            "qos-match-rules" => &mut sections.rules,
            "qos-ulps" => {
                sections.ulps.extend(fields(body(&mut statements, line, &name)?, &name)?);
                continue;
            }
            "qos-setup" => {
                let body = body(&mut statements, line, &name)?;
                sections.setup = sections.setup.or(body.first().map(|(line, _)| *line));
                continue;
            }
            _ => {
                let expected = "port-groups, qos-levels, qos-match-rules, qos-ulps or qos-setup";
                return Err((line, format!("expected {expected}, found {word:?}")));
            }
        };
        let singular = name.trim_end_matches('s');
        let mut inner = body(&mut statements, line, &name)?.into_iter();
        while let Some((line, word)) = inner.next() {
            if !word.eq_ignore_ascii_case(singular) {
                return Err((line, format!("expected {singular} or end-{name}, found {word:?}")));
            }
            blocks.push(Block { line, fields: fields(body(&mut inner, line, singular)?, singular)? });
        }
    }
    Ok(sections)
}

/// Takes the statements up to the one that closes `name`, which opened at `line`.
fn body(
    statements: &mut impl Iterator<Item = (usize, String)>,
    line: usize,
    name: &str,
) -> Result<Vec<(usize, String)>, Fault> {
    let end = format!("end-{name}");
    let mut body = Vec::new();
    for statement in statements {
        if statement.1.eq_ignore_ascii_case(&end) {
            return Ok(body);
        }
        body.push(statement);
    }
    Err((line, format!("this {name} is never closed: add {end}")))
}

fn fields(body: Vec<(usize, String)>, block: &str) -> Result<Vec<Field>, Fault> {
    let field = |(line, text): (usize, String)| match text.split_once(':') {
        Some((name, value)) => {
            Ok(Field { line, name: name.trim().to_ascii_lowercase(), value: value.trim().to_owned() })
        }
        None => Err((line, format!("expected `field: value` or end-{block}, found {text:?}"))),
    };
    body.into_iter().map(field).collect()
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(|item| item.trim().trim_matches('"')).filter(|item| !item.is_empty())
}

impl Ranges {
    /// Adds a list such as `1, 5-9`, in which no number exceeds `most`.
    pub(super) fn add(&mut self, name: &str, list: &str, most: u64) -> Result<(), String> {
        if items(list).next().is_none() {
            return Err(format!("{name} needs a number or a range"));
        }
        for item in items(list) {
            let (one, other) = item.split_once('-').unwrap_or((item, item));
            let one = bounded(name, one.trim(), 0..=most)?;
            let other = bounded(name, other.trim(), 0..=most)?;
            self.0.push(one.min(other)..=one.max(other));
        }
        Ok(())
    }

    /// Adds a list of P_Keys as their partitions, without the membership bit.
    pub(super) fn add_p_keys(&mut self, list: &str) -> Result<(), String> {
        let mut keys = Self::default();
        keys.add("pkey", list, 0xffff)?;
        for (low, high) in keys.0.into_iter().map(|range| range.into_inner()) {
            if low <= 0x7fff {
                self.0.push(low..=high.min(0x7fff));
            }
            if high > 0x7fff {
                self.0.push(low.saturating_sub(0x8000)..=high - 0x8000);
            }
        }
        Ok(())
    }
}

impl Block {
    /// Hands each field but `name` and `use` to `read`, which says whether it knows the field.
    fn read(&self, kind: &str, mut read: impl FnMut(&Field) -> Result<bool, String>) -> Result<(), Fault> {
        for field in self.fields.iter().filter(|field| !["name", "use"].contains(&field.name.as_str())) {
            if !read(field).map_err(|cause| (field.line, cause))? {
                return Err((field.line, format!("a {kind} has no field {:?}", field.name)));
            }
        }
        Ok(())
    }

    fn name(&self, kind: &str) -> Result<&str, Fault> {
        let field = self.fields.iter().find(|field| field.name == "name");
        let name = field.map(|field| field.value.trim_matches('"'));
        name.ok_or_else(|| (self.line, format!("this {kind} needs a `name:` line")))
    }
}

fn port_group(block: &Block) -> Result<PortGroup, Fault> {
    let mut group = PortGroup::default();
    block.read("port-group", |Field { name, value, .. }| {
        match name.as_str() {
            "port-guid" => group.guids.add(name, value, u64::MAX)?,
            "pkey" => group.partitions.add_p_keys(value)?,
            "partition" => group.partition_names.extend(items(value).map(str::to_owned)),
            "port-name" => {
                for item in items(value) {
                    let port = item
                        .rsplit_once('/')
                        .and_then(|(node, port)| Some((node.to_owned(), port.strip_prefix(['P', 'p'])?.parse().ok()?)));
                    group
                        .names
                        .push(port.ok_or_else(|| format!("{item:?} is not a port name such as `node1 HCA-1/P1`"))?);
                }
            }
            "node-type" => {
                for item in items(value) {
                    match item.to_ascii_uppercase().as_str() {
                        "CA" => group.kinds.push(NodeKind::Adapter),
                        "SWITCH" => group.kinds.push(NodeKind::Switch),
                        "ROUTER" => group.kinds.push(NodeKind::Router),
                        "ALL" => group.kinds.extend([NodeKind::Adapter, NodeKind::Switch, NodeKind::Router]),
                        "SELF" => group.has_manager = true,
                        _ => {
                            return Err(format!("{item:?} is not CA, SWITCH, ROUTER, SELF or ALL"));
                        }
                    }
                }
            }
            _ => return Ok(false),
        }
        Ok(true)
    })?;
    Ok(group)
}

fn level(block: &Block, warnings: &mut Vec<Fault>) -> Result<Level, Fault> {
    let mut level = Level::default();
    block.read("qos-level", |Field { line, name, value }| {
        match name.as_str() {
            "sl" => level.sl = Some(bounded(name, value, 0..=15)? as u8),
            "mtu-limit" => level.mtu_limit = Some(policy_text::mtu(name, value)?),
            "rate-limit" => level.rate_limit = Some(policy_text::rate(name, value)?),
            "packet-life" => level.packet_life = Some(bounded(name, value, 0..=63)? as u8),
            "pkey" => level.partitions.add_p_keys(value)?,
            "path-bits" => warnings.push((*line, "path-bits has no effect, as in OpenSM".to_owned())),
            _ => return Ok(false),
        }
        Ok(true)
    })?;
    Ok(level)
}

/// The place of `name` among `names`, which are compared without regard to case.
fn find(names: &[&str], name: &str, kind: &str) -> Result<usize, String> {
    let place = names.iter().position(|known| known.eq_ignore_ascii_case(name));
    place.ok_or_else(|| format!("no {kind} is named {name:?}; the file has {names:?}"))
}

fn rule(block: &Block, groups: &[&str], level_names: &[&str], levels: &[Level]) -> Result<Rule, Fault> {
    let mut rule = Rule::default();
    let mut level = None;
    block.read("qos-match-rule", |Field { name, value, .. }| {
        let listed = || items(value).map(|name| find(groups, name, "port-group")).collect::<Result<Vec<_>, _>>();
        match name.as_str() {
            "source" | "destination" if items(value).next().is_none() => {
                return Err(format!("{name} needs the name of a port-group"));
            }
            "source" => rule.sources.extend(listed()?),
            "destination" => rule.destinations.extend(listed()?),
            "qos-class" => rule.qos_classes.add(name, value, 0xfff)?,
            "service-id" => rule.service_ids.add(name, value, u64::MAX)?,
            "pkey" => rule.partitions.add_p_keys(value)?,
            "qos-level-name" => level = Some(find(level_names, value.trim_matches('"'), "qos-level")?),
            _ => return Ok(false),
        }
        Ok(true)
    })?;
    let level = level.ok_or((block.line, "this qos-match-rule needs a `qos-level-name:` line".to_owned()))?;
    Ok(Rule { level: levels[level].clone(), ..rule })
}

fn policy(sections: &Sections, warnings: &mut Vec<Fault>) -> Result<QosPolicy, Fault> {
    if let Some(line) = sections.setup {
        let message = "qos-setup has no effect, as in OpenSM: the qos_* keys of opensm.conf set the tables";
        warnings.push((line, message.to_owned()));
    }
    let mut policy = QosPolicy::default();
    let (mut group_names, mut level_names, mut levels) = (Vec::new(), Vec::new(), Vec::new());
    for block in &sections.groups {
        group_names.push(block.name("port-group")?);
        policy.groups.push(port_group(block)?);
    }
    for block in &sections.levels {
        level_names.push(block.name("qos-level")?);
        levels.push(level(block, warnings)?);
    }
    for block in &sections.rules {
        policy.rules.push(rule(block, &group_names, &level_names, &levels)?);
    }

    let mut default = find(&level_names, "default", "qos-level").ok().map(|place| levels[place].clone());
    for Field { line, name, value } in &sections.ulps {
        let sl = bounded("the SL", value, 0..=15).map_err(|cause| (*line, cause))?;
        let level = Level { sl: Some(sl as u8), ..Level::default() };
        if name == "default" {
            default.get_or_insert(level);
        } else {
            ulps::add(&mut policy, name, level).map_err(|cause| (*line, cause))?;
        }
    }
    if default.is_none() && !(policy.rules.is_empty() && levels.is_empty()) {
        let message = "the policy needs a qos-level named DEFAULT, or `default: SL` in qos-ulps";
        return Err((1, message.to_owned()));
    }
    policy.default = default.unwrap_or_default();
    Ok(policy)
}
