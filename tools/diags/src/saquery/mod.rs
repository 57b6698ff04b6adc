//! `saquery`, with the flags, output and exit status of rdma-core infiniband-diags/saquery.c.

mod args;
mod client;
mod lists;
mod queries;
mod show;

use std::process::ExitCode;

use mad::number::stock;

use crate::options::key_or_prompt;
use crate::output::{FAILED, Outcome, ToolError};
pub use args::Args;
use client::Client;
use queries::Kind;
use show::Style;

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    args.common.run("saquery", |settings, out| {
        check(&args)?;
        let key = args.smkey.as_ref().map(|text| key_or_prompt(text, "SM_Key: "));
        let key = key.transpose().map_err(ToolError::usage)?.unwrap_or(settings.sa_key);
        let mut port = ::client::open(&settings.selector).map_err(|cause| ToolError::exit(FAILED, cause))?;
        let sa = &mut Client::new(&mut *port, settings, key)?;
        let style = Style { names: args.names.load(out), show_keys: args.show_keys, multicast_top: false };
        if args.managers {
            lists::managers(sa, &style, out)
        } else if args.groups {
            lists::groups(sa, &style, out)
        } else if args.members {
            lists::members(&args, sa, &style, out)
        } else if args.nodes || args.list || needed_word(&args).is_some() {
            lists::nodes(&args, sa, &style, out)
        } else {
            let (kind, words) = query(&args);
            queries::run(kind, words, &args, sa, style, out)
        }
    })
}

/// What the chosen flag needs as an argument.
fn needed_word(args: &Args) -> Option<&'static str> {
    let needs =
        [(args.lids || args.first_lid || args.guids, "name"), (args.name_of_lid, "LID"), (args.name_of_guid, "GUID")];
    needs.into_iter().find_map(|(given, word)| given.then_some(word))
}

fn check(args: &Args) -> Outcome {
    match (needed_word(args), args.words.first()) {
        (Some(word), None) => Err(ToolError::usage(format_args!("give the node's {word}"))),
        (_, Some(word)) if args.name_of_lid && stock::leading(word) == 0 => {
            Err(ToolError::usage(format_args!("{word:?} is not a LID")))
        }
        _ => Ok(()),
    }
}

/// The query that a flag or the first word names, and its arguments.
fn query(args: &Args) -> (Kind, &[String]) {
    let flags = [
        (args.class, Kind::Class),
        (args.paths || args.src_to_dst.is_some() || args.sgid_to_dgid.is_some(), Kind::Path),
        (args.links, Kind::Link),
        (args.services, Kind::Service),
        (args.subscriptions, Kind::Subscription),
    ];
    let by_flag = flags.into_iter().find_map(|(given, kind)| given.then_some((kind, &args.words[..])));
    let by_name = || args.words.split_first().and_then(|(first, rest)| Some((Kind::named(first)?, rest)));
    by_flag.or_else(by_name).unwrap_or((Kind::Node, &args.words))
}
