//! `sm --dry-run`: what a manager would do on each subnet of a host.

use std::path::Path;

use mad::PortError;

use crate::order::Forecast;
use crate::outcome::{Outcome, Role};
use crate::policy::Policy;
use crate::store::Store;
use crate::supervisor::{LocalPort, Open, subfolder_name};

/// Reads each subnet, from the first port that reaches it. It claims no port and writes nothing, so it can run beside a
/// manager. `cache` is the main folder of `guid2lid`.
pub fn dry_run(
    ports: &[LocalPort],
    open: Open,
    policy: &Policy,
    cache: &Path,
) -> Result<Vec<(Outcome, Forecast)>, PortError> {
    let mut subnets: Vec<(Outcome, Forecast)> = Vec::new();
    for port in ports.iter().filter(|port| port.has_link() && port.objection.is_none()) {
        if subnets.iter().any(|(outcome, _)| outcome.has_port(port.guid())) {
            continue;
        }
        let own = cache.join(subfolder_name(port.guid()));
        let port_db = Store::peek(if subnets.is_empty() && !own.exists() { cache } else { &own });
        let (mut forecast, fabric) = crate::manager::forecast_start(&mut *open(port)?, policy.clone(), port_db)?;
        let outcome = Outcome::of(&fabric, Role::Discovering);
        forecast.problems.extend(outcome.problems.iter().cloned());
        subnets.push((outcome, forecast));
    }
    Ok(subnets)
}
