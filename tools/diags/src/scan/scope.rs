//! The flags with which `iblinkinfo` and `ibqueryerrors` look at one node, or at a cached fabric.

use std::path::PathBuf;

use fabric::query::{Session, Target};
use mad::attr::NodeInfo;
use mad::number::stock;

use super::{Scan, Scanner, cache};
use crate::address::Form;
use crate::options::Settings;
use crate::output::{Outcome, Output, ToolError};

#[derive(clap::Args)]
pub struct Scope {
    /// Only the node with this port GUID
    #[arg(short = 'G', long, visible_short_alias = 'S', value_name = "GUID")]
    port_guid: Option<String>,
    /// Only the node at this directed route
    #[arg(short = 'D', long = "Direct", value_name = "PATH")]
    direct: Option<String>,
    /// Take the fabric from this file of `ibnetdiscover --cache`
    #[arg(long, value_name = "FILE")]
    load_cache: Option<PathBuf>,
    #[command(flatten)]
    scanner: Scanner,
}

/// A scan, and the one port that was asked about.
pub struct Scoped {
    pub scan: Scan,
    pub port_guid: Option<u64>,
}

impl Scope {
    /// Reads the fabric, as far as `hops` from the chosen node if there is one. Failures exit with `status`.
    pub fn scan(
        &self,
        session: &mut Session,
        settings: &Settings,
        sa_lid: Option<u16>,
        hops: Option<u32>,
        status: u8,
        out: &mut Output,
    ) -> Outcome<Scoped> {
        let failed = |cause: String| ToolError::exit(status, cause);
        let mut port_guid = self.port_guid.as_deref().map(stock::leading);
        let start = match (&self.direct, &self.port_guid, &self.load_cache) {
            (Some(_), _, Some(_)) => {
                return Err(failed("-D cannot be used with --load-cache".into()));
            }
            (_, _, Some(file)) => {
                return Ok(Scoped { scan: cache::load(file).map_err(failed)?, port_guid });
            }
            (Some(path), _, _) => {
                let target = Target::directed(path).map_err(failed)?;
                let info = session.get::<NodeInfo>(&target, 0);
                let info = info.map_err(|cause| failed(format!("the node at {path}: {cause}")))?;
                port_guid.get_or_insert(info.port_guid());
                Some(target)
            }
            (_, Some(guid), _) => {
                let target = Form::Guid { sa_lid }.find(session, guid);
                target.map_err(|cause| out.warn(format_args!("{cause}; scanning the whole fabric"))).ok()
            }
            _ => None,
        };
        let scan = match (start, hops) {
            (None, None) => self.scanner.whole(session, settings, out),
            _ => self.scanner.scan(session, settings, start.unwrap_or_default(), hops.or(Some(1)), out),
        };
        Ok(Scoped { scan: scan.map_err(failed)?, port_guid })
    }
}
