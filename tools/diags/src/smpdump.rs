//! `smpdump`: any subnet-management attribute, as bytes.

use std::process::ExitCode;

use fabric::query::QueryError;
use fabric::text;
use mad::method;
use mad::number::stock;

use super::address::Form;
use super::dump;
use super::options::{Common, Settings};
use super::output::{FAILED, Outcome, Output, ToolError};

/// Read any subnet-management attribute and print its bytes
#[derive(clap::Args)]
pub struct Args {
    /// A LID or a route (-D)
    address: String,
    /// The attribute's id, such as 0x15
    attribute: String,
    /// The attribute modifier
    #[arg(default_value = "0")]
    modifier: String,
    /// Print the attribute as text
    #[arg(short, long)]
    string: bool,
    /// The address is a directed route, such as 0,1,17
    #[arg(short = 'D', long = "Direct", overrides_with = "by_lid")]
    by_path: bool,
    /// The address is a LID (the default)
    #[arg(short = 'L', long = "Lid")]
    by_lid: bool,
    #[command(flatten)]
    common: Common,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    args.common.run("smpdump", |settings, out| query(&args, settings, out))
}

fn failed(cause: impl std::fmt::Display) -> ToolError {
    ToolError::exit(FAILED, cause)
}

fn query(args: &Args, settings: &Settings, out: &mut Output) -> Outcome {
    let mut port = client::open(&settings.selector).map_err(failed)?;
    let mut session = settings.session(&mut *port)?;
    let form = if args.by_path { Form::Path } else { Form::Lid };
    let target = form.find(&mut session, &args.address).map_err(failed)?;
    let (attribute, modifier) = (stock::leading(&args.attribute), stock::leading(&args.modifier));
    let (to, request) = target.smp(method::GET, attribute as u16, modifier as u32);
    // A refusal is shown like any other answer.
    let answer = session.pipeline.ask(to, request.with_m_key(settings.m_key)).map_err(failed)?;
    let answer = answer.ok_or_else(|| failed(QueryError::TimedOut))?.packet();

    let words: Vec<_> = answer.data().chunks(2).map(|word| format!("{:02x}{:02x}", word[0], word[1])).collect();
    let string = text::from_field(answer.data());
    if args.string {
        writeln!(out, "{}", text::printable(&string));
        out.set("string", string);
    } else {
        words.chunks(8).for_each(|row| writeln!(out, "{}", row.join(" ")));
    }
    if answer.status_word() != 0 {
        writeln!(out, "SMP status: {:#x}", answer.status_word());
    }
    out.set("target", dump::target(&target));
    out.set("status", answer.status());
    out.set("data", words.concat());
    Ok(())
}
