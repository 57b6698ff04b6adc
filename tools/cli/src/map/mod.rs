//! `qpzero map`: a picture of a fabric.

mod dot;
mod html;
mod layout;
mod marks;
mod svg;
mod tiers;

use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, bail};
use clap::ValueEnum;

use self::marks::Marks;
use crate::doctor::{ExaminationArgs, Text};

/// Draw the fabric, with its switches in tiers, its rates and the doctor's findings
#[derive(clap::Args)]
pub struct Args {
    /// Draw this topology file or generated fabric, and not the live one
    #[arg(conflicts_with_all = ["expect", "sm_config", "config", "levels", "interval"])]
    topology: Option<PathBuf>,
    /// Where to write [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// [default: by the output's extension, or html]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    #[command(flatten)]
    examination: ExaminationArgs,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    /// One self-contained page, with search
    #[value(alias = "htm")]
    Html,
    Svg,
    /// For Graphviz
    #[value(alias = "gv")]
    Dot,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let extension = args.output.as_ref().and_then(|file| file.extension()?.to_str());
    let format = match (args.format, extension) {
        (Some(format), _) => format,
        (None, None) => Format::Html,
        (None, Some(extension)) => Format::from_str(extension, true)
            .ok()
            .with_context(|| format!("cannot draw .{extension}; name a .html, .svg or .dot file, or give --format"))?,
    };
    if args.output.is_none() && args.format.is_none() && std::io::stdout().is_terminal() {
        bail!("name a file for the page, as in `qpzero map -o fabric.html`");
    }
    let (topology, findings) = match &args.topology {
        Some(file) => {
            let loaded = fabric::load(file)?;
            loaded.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
            (loaded.topology, None)
        }
        None => {
            let report = args.examination.run()?;
            if report.topology.is_empty() {
                bail!("the local port cannot be used:\n{}", Text(&report));
            }
            (report.topology, Some(report.findings))
        }
    };
    let marks = Marks::new(&topology, findings.as_deref().unwrap_or_default());
    let picture = match format {
        Format::Html => html::page(&topology, &marks, findings.as_deref())?,
        Format::Svg => svg::picture(&topology, &marks)?,
        Format::Dot => dot::graph(&topology, &marks)?,
    };
    match &args.output {
        Some(file) => {
            fabric::store::save(file, picture.as_bytes()).with_context(|| format!("cannot write {}", file.display()))?
        }
        None => std::io::stdout().write_all(picture.as_bytes())?,
    }
    Ok(ExitCode::SUCCESS)
}
