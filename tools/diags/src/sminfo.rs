//! `sminfo`: a subnet manager's identity and state.

use std::process::ExitCode;

use fabric::query::Target;
use mad::attr::SmInfo;
use mad::number::stock;

use super::dump;
use super::options::{Addressing, Common, Settings};
use super::output::{OrFail, Outcome, Output};

const STATES: [&str; 4] = ["SMINFO_NOTACT", "SMINFO_DISCOVER", "SMINFO_STANDBY", "SMINFO_MASTER"];

/// Show a subnet manager's identity and state, or send it a control packet
#[derive(clap::Args)]
#[command(mut_arg("sm_port", |flag| flag.short(None).hide(true)))]
pub struct Args {
    /// A LID, a route (-D) or a port GUID (-G) [default: the local port's SM]
    address: Option<String>,
    /// Send a Set: 1 hand over, 2 acknowledge, 3 disable, 4 stand by, 5 discover
    #[arg(default_value = "0", value_parser = stock::whole::<u32>)]
    modifier: u32,
    /// The state to put in a Set, from 0 to 3
    #[arg(short, long, default_value = "2", value_parser = stock::whole::<u8>)]
    state: u8,
    /// The priority to put in a Set, from 0 to 15
    #[arg(short, long, default_value = "0", value_parser = stock::whole::<u8>)]
    priority: u8,
    /// The activity count to put in a Set
    #[arg(short, long, default_value = "0", value_parser = stock::whole::<u32>)]
    activity: u32,
    #[command(flatten)]
    addressing: Addressing,
    #[command(flatten)]
    common: Common,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    args.common.run("sminfo", |settings, out| query(&args, settings, out))
}

fn query(args: &Args, settings: &Settings, out: &mut Output) -> Outcome {
    let mut port = settings.open()?;
    let mut session = settings.session(&mut *port)?;
    let target = match &args.address {
        Some(address) => args.addressing.form()?.resolve(&mut session, address)?,
        None => Target::at(session.local.sm_lid),
    };
    let answer = if args.modifier == 0 {
        session.get(&target, 0)
    } else {
        let ours = SmInfo::default().with_state(args.state).with_priority(args.priority);
        session.set(&target, args.modifier, &ours.with_activity_count(args.activity))
    };
    let info = answer.map_err(|cause| format!("no subnet manager at {target}: {cause}")).or_fail("query")?;
    let state = *STATES.get(usize::from(info.state())).unwrap_or(&"???");
    writeln!(
        out,
        "sminfo: sm lid {} sm guid {:#x}, activity count {} priority {} state {} {}",
        target.lid,
        info.guid(),
        info.activity_count(),
        info.priority(),
        info.state(),
        state,
    );
    out.set("target", dump::target(&target));
    out.set("guid", dump::guid(info.guid()));
    out.set("activity_count", info.activity_count());
    out.set("priority", info.priority());
    out.set("state", state);
    Ok(())
}
