//! `qpzero map`: a picture of a fabric, or its shape for Slurm.

mod dot;
mod html;
mod layout;
mod marks;
mod scene;
mod svg;

use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, bail};
use clap::ValueEnum;
use fabric::Topology;
use fabric::names::NodeNames;
use health::doctor::count;
use health::map::slurm::topology_conf;

use self::marks::{Colouring, Marks};
use self::scene::Scene;
use crate::doctor::{ExaminationArgs, Text};
use crate::names::load_topology;

/// Draw the fabric, with its switches in tiers, its rates, its traffic and the doctor's findings
#[derive(clap::Args)]
pub struct Args {
    /// Draw this topology file or generated fabric, and not the live one
    #[arg(conflicts_with_all = ["sm_config", "config", "levels", "interval"])]
    topology: Option<PathBuf>,
    /// Where to write [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// [default: by the output's extension, or html]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    /// What the colours of links show. The page can switch between them
    #[arg(long, visible_alias = "color", ignore_case = true, default_value = "rate")]
    colour: Colouring,
    #[command(flatten)]
    examination: ExaminationArgs,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    /// One self-contained page, with search
    #[value(alias = "htm")]
    Html,
    Svg,
    /// For Graphviz
    #[value(alias = "gv")]
    Dot,
    /// Slurm's topology.conf
    #[value(alias = "conf")]
    Slurm,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let extension = args.output.as_ref().and_then(|file| file.extension()?.to_str());
    let format = match (args.format, extension) {
        (Some(format), _) => format,
        (None, None) => Format::Html,
        (None, Some(extension)) => Format::from_str(extension, true).ok().with_context(|| {
            format!("cannot draw .{extension}; name a .html, .svg, .dot or .conf file, or give --format")
        })?,
    };
    if args.output.is_none() && args.format.is_none() && std::io::stdout().is_terminal() {
        bail!("name a file for the page, as in `qpzero map -o fabric.html`");
    }
    if args.topology.is_some() && args.colour != Colouring::Rate {
        bail!("a file holds no traffic; leave it out to measure the live fabric");
    }
    let names = args.examination.names.load()?;
    let expected = args.examination.expected(&names)?;
    let (file, expected) = (args.topology.as_deref(), expected.as_ref());
    let text = match format {
        Format::Slurm if expected.is_some() => {
            bail!("--expect is for pictures; to list the saved fabric, name it as the topology")
        }
        Format::Slurm => slurm(&unexamined(file, &args.examination, &names)?)?,
        _ => {
            let scene = match file {
                Some(file) => Scene::of_file(file, load_topology(file, &names)?, expected),
                None => match args.examination.run(&names, expected, true)? {
                    report if report.topology.is_empty() => {
                        bail!("the local port cannot be used:\n{}", Text { report: &report, has_inventory: false })
                    }
                    report => Scene::of_fabric(report, expected),
                },
            };
            let marks = Marks::new(&scene);
            match format {
                Format::Svg => svg::picture(&marks, args.colour)?,
                Format::Dot => dot::graph(&marks, args.colour)?,
                _ => html::page(&marks, args.colour)?,
            }
        }
    };
    match &args.output {
        Some(file) => {
            fabric::store::save(file, text.as_bytes()).with_context(|| format!("cannot write {}", file.display()))?
        }
        None => std::io::stdout().write_all(text.as_bytes())?,
    }
    Ok(ExitCode::SUCCESS)
}

fn unexamined(
    file: Option<&Path>,
    ExaminationArgs { port_args, .. }: &ExaminationArgs,
    names: &NodeNames,
) -> anyhow::Result<Topology> {
    let Some(file) = file else {
        let mut fabric = port_args.discover(&mut *client::open(&port_args.selector())?)?;
        names.rename(&mut fabric.topology);
        fabric.unanswered.iter().for_each(|query| tracing::warn!("{}", fabric.describe_unanswered(query)));
        return Ok(fabric.topology);
    };
    Ok(load_topology(file, names)?.topology)
}

fn slurm(topology: &Topology) -> anyhow::Result<String> {
    let conf = topology_conf(topology);
    if let Some(&first) = conf.nameless.first() {
        tracing::warn!(
            "left out for want of a host name: {}, such as {}; name them with --node-name-map",
            count(conf.nameless.len(), "adapter"),
            topology.node_name(first)
        );
    }
    if !conf.text.lines().any(|line| line.starts_with("SwitchName=")) {
        bail!("no switch has a host with a name, and Slurm refuses a topology.conf without switches");
    }
    Ok(conf.text)
}
