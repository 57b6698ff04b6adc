//! The record format that `ibnetdiscover` prints (ibnetdiscover.c: `out_switch`, `out_ca_port`) and
//! ibsim extends (sim_net.c: `parse_netconf`).
//!
//! Terminal logs hold prompts and banners, so lines that resemble nothing in the format are skipped.
//! A line that resembles part of a record has to be right.

use std::path::Path;
use std::sync::Arc;

use mad::{NodeKind, number};

use super::cursor::{Cursor, split_description};
use super::rate::{DEFAULT_RATE, Masks, StatedRate};
use super::wiring::{CableEnd, Draft, assigned_lid};
use super::{LoadError, Location};
use crate::{MOST_PORTS, Node, NodeId, PortId, text};

const DEEPEST_INCLUDE: usize = 16;
/// Enough for a file for each node. Without a limit, a few files that include each other many times take for ever.
const MOST_INCLUDES: usize = 1 << 16;
/// Two for each port of the largest fabric. The file's size is no bound on memory, since a short line can add a node.
const MOST_LINES: usize = 1 << 22;

/// The GUIDs of nodes that state none count up from a base, as in ibsim (sim_net.c: `parse_guidbase`).
#[derive(Clone, Copy)]
struct GuidCounter {
    base: u64,
    next: u64,
    /// Whether a line set `next` for the coming node.
    stated: bool,
}

impl GuidCounter {
    const fn at(base: u64) -> Self {
        Self { base, next: base, stated: false }
    }
}

/// What the lines before a node's header say about that node alone.
#[derive(Default)]
struct Preamble {
    vendor_id: u32,
    system_guid: Option<u64>,
    switch_port_guid: Option<u64>,
}

pub struct Reader {
    draft: Draft,
    /// The node that port lines belong to.
    current: Option<NodeId>,
    preamble: Preamble,
    device_id: u16,
    /// For adapters, switches and routers.
    counters: [GuidCounter; 3],
    default_masks: Masks,
    module: String,
    lines: usize,
    includes: usize,
    included_bytes: u64,
}

impl Default for Reader {
    fn default() -> Self {
        Self {
            draft: Draft::default(),
            current: None,
            preamble: Preamble::default(),
            device_id: 0,
            counters: [0x10_0000, 0x20_0000, 0x30_0000].map(GuidCounter::at),
            default_masks: Masks::default(),
            module: String::new(),
            lines: 0,
            includes: 0,
            included_bytes: 0,
        }
    }
}

impl Reader {
    pub fn finish(self) -> Draft {
        self.draft
    }

    pub fn read(&mut self, file: &Arc<str>, content: &str, depth: usize) -> Result<(), LoadError> {
        let mut location = Location { file: file.clone(), line: 0 };
        for (number, line) in text::lines(content) {
            location.line = number;
            self.lines += 1;
            if self.lines > MOST_LINES {
                return Err(location.error(format!("a topology may have {MOST_LINES} lines")));
            }
            self.line(Cursor(&text::without_terminal_codes(line)), &location, depth)?;
        }
        self.current = None;
        Ok(())
    }

    fn line(&mut self, mut line: Cursor<'_>, location: &Location, depth: usize) -> Result<(), LoadError> {
        let invalid = |cause: String| location.error(cause);
        if line.skip('#') {
            self.comment(line.rest());
            return Ok(());
        }
        let alias = line.skip('@');
        if is_port_line(line, self.current.is_some()) {
            return self.port_line(line, alias, location).map_err(invalid);
        }
        let word = line.run(|c| c.is_ascii_alphabetic());
        let keyword = word.to_ascii_lowercase();
        let rest = line.rest();
        match (keyword.as_str(), kind_named(&keyword)) {
            (_, Some(kind)) if is_header(line) => self.header(kind, line, location),
            ("include", _) if rest.starts_with('"') => self.include(line, location, depth),
            // A banner may well begin "Do not ...", so this keyword alone is case-sensitive.
            _ if word == "do" && line.0.starts_with(char::is_whitespace) && !rest.starts_with("not ") => {
                self.draft.commands.push(rest.to_owned());
                Ok(())
            }
            _ if rest.starts_with(['=', '+']) => self.setting(&keyword, line).map_err(invalid),
            _ if !word.is_empty() && has_count_and_name(line) => {
                Err(location.error(format!("unknown node type \"{word}\"; use Switch, Ca, Hca or Rt")))
            }
            _ => Ok(()),
        }
    }

    fn comment(&mut self, comment: &str) {
        let words: Vec<_> = comment.split_whitespace().take(7).collect();
        if let [first, _, _, node, _, port] = words[..]
            && first.eq_ignore_ascii_case("Initiated")
        {
            self.draft.origin = self.draft.origin.or(number::hexadecimal(node).zip(number::hexadecimal(port)));
        }
    }

    fn include(&mut self, mut line: Cursor<'_>, location: &Location, depth: usize) -> Result<(), LoadError> {
        let name = line.quoted().ok_or_else(|| location.error("the file name lacks its closing quote"))?;
        if depth == DEEPEST_INCLUDE {
            return Err(location.error(format!("includes are {DEEPEST_INCLUDE} deep; does \"{name}\" include itself?")));
        }
        self.includes += 1;
        if self.includes > MOST_INCLUDES {
            return Err(location.error(format!("a topology may have {MOST_INCLUDES} includes in all")));
        }
        // ibsim looks in the working directory only.
        let beside = Path::new(&*location.file).with_file_name(name);
        let path = if beside.exists() { &beside } else { Path::new(name) };
        let content = text::read(path, text::TOPOLOGY)
            .map_err(|error| location.error(format!("cannot read \"{name}\": {error}")))?;
        self.included_bytes += content.len() as u64;
        if self.included_bytes > text::TOPOLOGY.most_bytes {
            let most = text::TOPOLOGY.most_bytes >> 20;
            return Err(location.error(format!("a topology may include {most} MiB in all")));
        }
        self.current = None;
        self.read(&path.to_string_lossy().into(), &content, depth + 1)
    }

    fn setting(&mut self, key: &str, mut line: Cursor<'_>) -> Result<(), String> {
        let relative = line.run(|c| c == '=' || c == '+').contains('+');
        let value = line.run(|c| !c.is_whitespace() && !matches!(c, '(' | '#' | '"'));
        let bad = |what: &str| format!("bad {key} \"{value}\"; expected {what}");
        let guid = || number::decimal::<u64>(value).ok_or_else(|| bad("a 64-bit number such as 0x2c903007b78b0"));
        match key {
            "vendid" => {
                let id = number::decimal(value).filter(|&id| id < 1 << 24);
                self.preamble.vendor_id = id.ok_or_else(|| bad("a 24-bit number"))?;
            }
            "devid" => self.device_id = number::decimal(value).ok_or_else(|| bad("a 16-bit number"))?,
            "sysimgguid" => self.preamble.system_guid = Some(guid()?),
            "caguid" | "hcaguids" => self.restart_guids(NodeKind::Adapter, guid()?, relative),
            "rtguid" | "rtguids" => self.restart_guids(NodeKind::Router, guid()?, relative),
            "switchguid" | "switchguids" => {
                self.restart_guids(NodeKind::Switch, guid()?, relative);
                self.preamble.switch_port_guid = port_guid(&mut line)?;
            }
            "width" => self.default_masks.set_width(value)?,
            "speed" => self.default_masks.set_speed(value)?,
            "extspeed" => self.default_masks.set_extended_speed(value)?,
            "module" => self.module = line.quoted().ok_or_else(|| bad("a name in double quotes"))?.to_owned(),
            _ => return Ok(()),
        }
        self.current = None;
        Ok(())
    }

    fn restart_guids(&mut self, kind: NodeKind, guid: u64, relative: bool) {
        let counter = &mut self.counters[kind as usize - 1];
        *counter = if relative {
            GuidCounter { base: counter.base, next: counter.base.wrapping_add(guid), stated: true }
        } else {
            GuidCounter { base: guid, next: guid, stated: true }
        };
    }

    /// The GUID stated for this node, else the one in an id such as `S-0002c903007b78b0`, else the next.
    fn take_guid(&mut self, kind: NodeKind, id: &str, port_count: u8) -> u64 {
        let counter = &mut self.counters[kind as usize - 1];
        let step = if kind == NodeKind::Switch { 1 } else { u64::from(port_count) + 1 };
        if !std::mem::take(&mut counter.stated) {
            let digits = id.split_once('-').filter(|(letter, digits)| letter.len() == 1 && digits.len() == 16);
            if let Some(guid) = digits.and_then(|(_, digits)| number::hexadecimal(digits)) {
                return guid;
            }
            while self.draft.has_guid(counter.next) {
                counter.next = counter.next.wrapping_add(step);
            }
        }
        let guid = counter.next;
        counter.next = guid.wrapping_add(step);
        guid
    }

    /// A name as seen from outside its module (ibsim, sim_net.c: `expand_name`).
    fn qualified(&self, name: &str) -> String {
        if name.starts_with('@') {
            format!("{}{name}", self.module)
        } else if self.module.is_empty() || name.contains(['#', '@']) {
            name.to_owned()
        } else {
            format!("{}#{name}", self.module)
        }
    }

    fn header(&mut self, kind: NodeKind, line: Cursor<'_>, location: &Location) -> Result<(), LoadError> {
        let node = self.node(kind, line).map_err(|cause| location.error(cause))?;
        self.current = Some(self.draft.add(node, location)?);
        Ok(())
    }

    fn node(&mut self, kind: NodeKind, mut line: Cursor<'_>) -> Result<Node, String> {
        let count = line.run(|c| !c.is_whitespace() && c != '"');
        let port_count = number::decimal(count)
            .filter(|count| (1..=MOST_PORTS).contains(count))
            .ok_or_else(|| format!("bad number of ports \"{count}\"; a node has 1 to {MOST_PORTS}"))?;
        let id = line.quoted().filter(|id| !id.is_empty()).ok_or("expected the node's name in double quotes")?;
        let (description, details) = header_comment(line.rest().split_once('#').map_or("", |(_, comment)| comment));

        let guid = self.take_guid(kind, id, port_count);
        if guid == 0 {
            return Err(format!("\"{id}\" has GUID 0, which no node may have"));
        }
        let id = self.qualified(id);
        let mut node = Node::new(kind, guid, port_count, description.unwrap_or(&id));
        let preamble = std::mem::take(&mut self.preamble);
        node.id = id;
        node.vendor_id = preamble.vendor_id;
        node.device_id = self.device_id;
        node.system_guid = preamble.system_guid.unwrap_or(guid);
        let rate = self.default_rate();
        let address = if node.is_switch() { LidAndLmc::parse(details)? } else { LidAndLmc::default() };
        node.enhanced_port0 = node.is_switch() && details.to_ascii_lowercase().contains("enhanced");
        let shared_guid = preamble.switch_port_guid.filter(|_| node.is_switch());
        for (number, port) in node.ports_mut().enumerate() {
            port.rate = rate;
            port.guid = shared_guid.unwrap_or(port.guid);
            if number == 0 {
                (port.lid, port.lmc) = (address.lid, address.lmc);
            }
        }
        Ok(node)
    }

    fn default_rate(&self) -> mad::Rate {
        self.default_masks.over(StatedRate::default(), false).or_rate(DEFAULT_RATE)
    }

    fn local_port(&self, line: &mut Cursor<'_>) -> Result<PortId, String> {
        let node = self.current.ok_or("this port line follows no Switch, Ca or Rt line")?;
        let number = port_number(line)?.ok_or("expected a port number in square brackets")?;
        let owner = &self.draft.topology[node];
        if !(1..=owner.port_count()).contains(&number) {
            return Err(format!("\"{}\" has no port {number}; its ports are 1 to {}", owner.id, owner.port_count()));
        }
        Ok(node.port(number))
    }

    fn port_line(&mut self, mut line: Cursor<'_>, alias: bool, location: &Location) -> Result<(), String> {
        let local = self.local_port(&mut line)?;
        let own_guid = port_guid(&mut line)?;
        let name = line.quoted().ok_or("expected the name of the node at the other end, in double quotes")?;
        if alias {
            return match self.draft.aliases.insert(format!("{}@{name}", self.module), local) {
                Some(_) => Err(format!("the alias \"{name}\" is already taken")),
                None => Ok(()),
            };
        }
        let remote_port = port_number(&mut line)?.unwrap_or(1);
        let remote_guid = port_guid(&mut line)?;
        let (options, comment) = line.rest().split_once('#').unwrap_or((line.rest(), ""));
        let (own, _, remote) = split_description(comment).unwrap_or((comment, "", ""));

        if !self.draft.topology[local.node].is_switch() {
            let address = LidAndLmc::parse(own)?;
            let port = &mut self.draft.topology[local];
            (port.lid, port.lmc) = (address.lid, address.lmc);
            if let Some(guid) = own_guid {
                port.guid = guid;
                self.draft.guid_locations.insert(local, location.clone());
            }
        }
        self.draft.ends.push(CableEnd {
            location: location.clone(),
            local,
            remote_name: self.qualified(name),
            remote_port,
            remote_guid,
            rate: stated_rate(options, [own, remote])?,
            default_rate: self.default_rate(),
        });
        Ok(())
    }
}

fn kind_named(keyword: &str) -> Option<NodeKind> {
    match keyword {
        "switch" => Some(NodeKind::Switch),
        "ca" | "hca" => Some(NodeKind::Adapter),
        "rt" | "router" => Some(NodeKind::Router),
        _ => None,
    }
}

/// Tells a header, even a faulty one, from a prompt such as `switch01 [master] #` and from the
/// `CA 5 1 0x...` lines of `ibnetdiscover --ports`.
fn is_header(mut line: Cursor<'_>) -> bool {
    let spaced = line.0.starts_with(char::is_whitespace);
    let count = line.run(|c| c.is_alphanumeric() || c == '-');
    let numeric = count.bytes().all(|byte| byte.is_ascii_digit()) && !count.is_empty();
    let sentence = line.rest().contains(' ') && !line.rest().contains('"');
    line.rest().starts_with('"') || spaced && numeric && !sentence
}

/// Whether the line goes on as a header does: `8 "name"`, then nothing or a comment.
fn has_count_and_name(mut line: Cursor<'_>) -> bool {
    !line.run(|c| c.is_ascii_digit()).is_empty()
        && line.quoted().is_some()
        && (line.rest().is_empty() || line.skip('#'))
}

/// Tells a port line, even a faulty one, from a prompt such as `[root@host ~]#`, a time stamp, or
/// the shell's `[1]+ Done`.
fn is_port_line(mut line: Cursor<'_>, in_record: bool) -> bool {
    if !line.skip('[') {
        return false;
    }
    let inside = line.run(|c| c.is_alphanumeric() || c == '-');
    let numeric = !inside.is_empty() && inside.bytes().all(|byte| byte.is_ascii_digit());
    let closed = line.skip(']');
    let rest = line.rest();
    let job = closed && rest.starts_with(|c: char| c.is_ascii_digit() || c == '+' || c == '-');
    rest.starts_with('"')
        || numeric && (rest.starts_with(['(', '[']) || in_record && !job && (closed || rest.is_empty()))
}

/// Reads `[3]`, and the `[ext 7]` that `ibnetdiscover -g` may add.
fn port_number(line: &mut Cursor<'_>) -> Result<Option<u8>, String> {
    if !line.rest().starts_with('[') {
        return Ok(None);
    }
    let inside = line.between('[', ']').ok_or("the port number lacks its closing bracket")?;
    let number = inside.trim().parse().map_err(|_| format!("bad port number \"{inside}\""))?;
    line.between('[', ']');
    Ok(Some(number))
}

fn port_guid(line: &mut Cursor<'_>) -> Result<Option<u64>, String> {
    if !line.rest().starts_with('(') {
        return Ok(None);
    }
    let inside = line.between('(', ')').ok_or("the port GUID lacks its closing parenthesis")?;
    let guid = number::hexadecimal(inside.trim()).ok_or_else(|| format!("bad port GUID \"{inside}\""))?;
    Ok(Some(guid).filter(|&guid| guid != 0))
}

/// Splits a header's comment into the description and the details of port 0. Old releases of
/// `ibnetdiscover` did not quote the description (ibsim, sim_net.c: `parse_node_desc`).
fn header_comment(comment: &str) -> (Option<&str>, &str) {
    if let Some((_, description, details)) = split_description(comment) {
        return (Some(description), details);
    }
    let starts_details = |marker: &str| {
        let mut found = comment.match_indices(marker).map(|(at, _)| at);
        found.find(|at| comment[at + marker.len()..].starts_with(|c: char| c.is_ascii_digit()))
    };
    let end = [" enhanced port ", " base port ", " lid ", " lmc "].into_iter().filter_map(starts_details).min();
    let (description, details) = comment.split_at(end.unwrap_or(comment.len()));
    (Some(description.trim()).filter(|description| !description.is_empty()), details)
}

#[derive(Default)]
struct LidAndLmc {
    lid: u16,
    lmc: u8,
}

impl LidAndLmc {
    /// Finds the first `lid N` and `lmc N` among other words.
    fn parse(words: &str) -> Result<Self, String> {
        let after = |key: &str| {
            let value = words.split_whitespace().skip_while(|word| !word.eq_ignore_ascii_case(key)).nth(1);
            value.filter(|value| value.starts_with(|c: char| c.is_ascii_digit() || c == '-'))
        };
        let lmc = |word| {
            number::decimal(word).filter(|&lmc| lmc <= 7).ok_or_else(|| format!("bad LMC \"{word}\"; it is 0 to 7"))
        };
        Ok(Self { lid: after("lid").map_or(Ok(0), assigned_lid)?, lmc: after("lmc").map_or(Ok(0), lmc)? })
    }
}

/// The rate that a port line states in its options and in its comment, outside the description.
fn stated_rate(options: &str, comment: [&str; 2]) -> Result<StatedRate, String> {
    let mut masks = Masks::default();
    let mut printed = StatedRate::default();
    let mut report = false;
    for part in comment {
        let mut before = ["", ""];
        for word in part.split_whitespace() {
            let follows_lid = before[0].eq_ignore_ascii_case("lid");
            let has_lanes = word.split_once(['x', 'X']).is_some_and(|(lanes, _)| lanes.parse::<u8>().is_ok());
            if has_lanes && (follows_lid || mad::Rate::parse(word).is_some()) || word.starts_with("??") {
                printed = StatedRate::printed(word)?;
            } else if let Some((key, value)) = word.split_once(['=']) {
                report |= key.eq_ignore_ascii_case("v");
                set_option(&mut masks, key, value)?;
            }
            before = [before[1], word];
        }
    }
    let mut options = Cursor(options);
    while !options.rest().is_empty() {
        let whole = options.rest();
        let key = options.run(|c| c.is_ascii_alphabetic());
        if key.is_empty() || !options.skip('=') {
            return Err(format!("unexpected \"{whole}\"; options look like w=2, and a comment begins with #"));
        }
        report &= !key.eq_ignore_ascii_case("s");
        set_option(&mut masks, key, options.run(|c| !c.is_whitespace() && c != ','))?;
        options.skip(',');
    }
    Ok(masks.over(printed, report))
}

fn set_option(masks: &mut Masks, key: &str, value: &str) -> Result<(), String> {
    match key {
        "w" | "W" => masks.set_width(value),
        "s" | "S" => masks.set_speed(value),
        "e" | "E" => masks.set_extended_speed(value),
        _ => Ok(()),
    }
}
