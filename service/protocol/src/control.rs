//! The messages of a manager's control socket. Each connection carries one request and one reply, as lines of JSON.
//!
//! `qpzero ctl --json` prints the subnets of a reply as they are, so their keys are documented.

use serde::{Deserialize, Serialize};

/// The longest [`Request::timeout`].
pub const LONGEST_WAIT: u64 = 86_400;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    pub command: Command,
    /// The seconds after which the manager replies with what it has.
    pub timeout: u64,
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    Status,
    /// Routes every subnet afresh.
    Reroute,
    Reload,
    /// With the operator's names for switches and links.
    Drain(Vec<String>),
    Undrain(Vec<String>),
    Handover,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    /// The command could not run.
    Refused(String),
    Status(Vec<SubnetStatus>),
    Results(Results),
}

#[derive(Default, Serialize, Deserialize)]
pub struct Results {
    /// What a reload has found changed, or the drains that were begun or ended.
    pub changes: Vec<String>,
    /// Why a reload is refused.
    pub problems: Vec<String>,
    pub subnets: Vec<SubnetResult>,
}

/// What became of one subnet, or would.
#[derive(Default, Serialize, Deserialize)]
pub struct SubnetResult {
    /// The port of its manager.
    pub port_guid: String,
    pub role: String,
    /// The entries that moved, once all are written.
    pub moved: Option<usize>,
    pub problems: Vec<String>,
    /// The port of the manager that took over.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub successor: Option<String>,
    #[serde(flatten)]
    pub forecast: Option<Forecast>,
}

/// What only a dry run tells.
#[derive(Serialize, Deserialize)]
pub struct Forecast {
    pub restarted_links: Vec<String>,
    pub p_key_changes: Vec<String>,
    pub lid_changes: Vec<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct SubnetStatus {
    pub port_guid: String,
    pub role: String,
    pub priority: u8,
    /// It has handed the subnet over on request, and leaves it to that master.
    pub yielded: bool,
    pub verdict: String,
    pub switches: usize,
    pub links: usize,
    pub active_links: usize,
    pub inactive: Vec<String>,
    pub problems: Vec<String>,
    pub last_sweep: Option<LastSweep>,
    pub routes: Option<Routes>,
    pub managers: Vec<OtherManager>,
    pub drained: Vec<KeptOut>,
    pub damped: Vec<KeptOut>,
}

#[derive(Serialize, Deserialize)]
pub struct LastSweep {
    pub seconds_ago: f64,
    pub seconds: f64,
    pub smps: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Routes {
    pub engine: String,
    pub sound: bool,
    /// Fall-backs, and the credit loops that the choice of engine has let in.
    pub notes: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct OtherManager {
    pub name: String,
    pub port_guid: String,
    pub role: String,
    pub priority: u8,
    pub qpzero: bool,
    pub same_sm_key: bool,
}

/// A switch or a link that is to carry no traffic.
#[derive(Serialize, Deserialize)]
pub struct KeptOut {
    pub name: String,
    pub guid: String,
    /// `None` for a whole switch.
    pub port: Option<u8>,
    pub state: String,
    pub reason: String,
}
