//! `ibhosts`, `ibswitches` and `ibnodes`: the lines that open the nodes of a topology file, shortened.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use fabric::text;
use mad::number;
use serde_json::json;

use super::ibnetdiscover::discover;
use super::ibnetdiscover::topology::Writer;
use super::names::NameMap;
use super::options::Common;
use super::output::{Output, ToolError};
use super::scan::{KINDS, Scanner};

/// The word that opens a node's record, and its kind in JSON.
type Kind = (&'static str, &'static str);
const HOSTS: Kind = ("Ca", KINDS[0]);
const SWITCHES: Kind = ("Switch", KINDS[1]);

#[derive(clap::Args)]
struct Source {
    /// Read this output of ibnetdiscover instead of the fabric
    topology_file: Option<PathBuf>,
    #[command(flatten)]
    common: Common,
}

macro_rules! command {
    ($name:ident, $about:literal, $kinds:expr) => {
        pub mod $name {
            use super::*;

            #[doc = $about]
            #[derive(clap::Args)]
            #[command(about = $about)]
            pub struct Args {
                #[command(flatten)]
                source: Source,
            }

            pub fn run(args: Args) -> anyhow::Result<ExitCode> {
                list(stringify!($name), &args.source, &$kinds)
            }
        }
    };
}

command!(ibhosts, "List the channel adapters", [HOSTS]);
command!(ibswitches, "List the switches", [SWITCHES]);
command!(ibnodes, "List the channel adapters, then the switches", [HOSTS, SWITCHES]);

fn list(tool: &'static str, source: &Source, kinds: &[Kind]) -> anyhow::Result<ExitCode> {
    source.common.run(tool, |settings, out| {
        let topology = match &source.topology_file {
            Some(path) => read(path)?,
            None => {
                let names = NameMap::default().load(out);
                let mut writer = Writer::new(&names, false);
                let scan = discover(&Scanner::default(), settings, out)?;
                scan.nodes().for_each(|node| writer.heading(node, ""));
                writer.text
            }
        };
        out.list("nodes");
        for kind in kinds {
            text::lines(&topology).for_each(|(_, line)| print(*kind, line, out));
        }
        Ok(())
    })
}

/// A topology that has more nodes than headings as `ibnetdiscover` prints them is put in order first.
fn read(path: &Path) -> Result<String, ToolError> {
    let content = text::read(path, text::TOPOLOGY)
        .map_err(|error| ToolError::exit(1, format_args!("cannot read {}: {error}", path.display())))?;
    let is_heading = |line: &str| [HOSTS.0, SWITCHES.0].map(Some).contains(&line.split_whitespace().next());
    let headings = text::lines(&content).filter(|(_, line)| is_heading(line)).count();
    let loaded = match fabric::parse(&path.to_string_lossy(), &content) {
        Err(error) if headings == 0 => return Err(ToolError::exit(1, error)),
        // Stock lists a part of a capture too.
        Err(_) => return Ok(content),
        Ok(loaded) => loaded,
    };
    let heading = |(_, node): (_, &fabric::Node)| {
        let opening = match node.kind {
            mad::NodeKind::Switch => SWITCHES.0,
            mad::NodeKind::Adapter => HOSTS.0,
            _ => return None,
        };
        let (ports, description) = (node.port_count(), text::quotable(&node.description));
        Some(format!("{opening} {ports} \"N-{:016x}\" # \"{description}\"\n", node.guid))
    };
    let all: Vec<_> = loaded.topology.nodes().filter_map(heading).collect();
    Ok(if all.len() == headings { content } else { all.concat() })
}

fn print((opening, kind): Kind, line: &str, out: &mut Output) {
    let mut words = line.split_whitespace();
    let (Some(word), Some(ports), Some(id)) = (words.next(), words.next(), words.next()) else {
        return;
    };
    if word != opening {
        return;
    }
    let guid: String = id.chars().skip(3).take(16).collect();
    let comment = line.split_once('#').map_or(line, |(_, comment)| comment.trim_start());
    let shown = format!("0x{guid} ports {ports} {comment}");
    writeln!(out, "{opening}\t: {}", text::printable(&shown));
    out.push("nodes", || {
        let name = comment.split_once('"').and_then(|(_, rest)| rest.rsplit_once('"'));
        json!({
            "kind": kind,
            "guid": number::hexadecimal(&guid).map(super::dump::guid),
            "name": name.map(|(name, _)| name),
            "port_count": ports.parse::<u8>().ok(),
        })
    });
}
