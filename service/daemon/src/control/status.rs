//! A manager's status, as `qpzero ctl status` gets it.

use mad::Time;
use protocol::control::{KeptOut, LastSweep, OtherManager, Routes, SubnetStatus};
use sm::Drain;
use sm::status::{Avoidance, Damped, Peer};
use sm::supervisor::Member;

pub fn status_of(Member { port, control }: &Member) -> SubnetStatus {
    let (port_guid, counters) = (format!("{:#018x}", port.guid()), control.counters());
    let role = counters.role.name().into();
    let Some(status) = control.status() else { return SubnetStatus { port_guid, role, ..SubnetStatus::default() } };
    let (outcome, sweep) = (&status.outcome, status.last_sweep);
    let manager = |peer: &Peer| OtherManager {
        name: peer.name.clone(),
        port_guid: format!("{:#018x}", peer.port_guid),
        role: peer.role.name().into(),
        priority: peer.priority,
        qpzero: peer.is_qpzero,
        same_sm_key: peer.shares_our_key,
    };
    let damped = |Damped { link, drops, until, state }: &Damped| {
        kept_out(
            link,
            *state,
            &format!("it has dropped {drops} times, and is damped for {} s more", (*until - Time::now()).as_secs()),
        )
    };
    SubnetStatus {
        port_guid,
        role,
        priority: status.priority(),
        yielded: status.has_yielded,
        verdict: outcome.to_string(),
        switches: outcome.switches,
        links: outcome.links,
        active_links: outcome.active_links,
        inactive: outcome.inactive.clone(),
        problems: outcome.problems.clone(),
        last_sweep: Some(LastSweep {
            seconds_ago: (Time::now() - sweep.ended).as_secs_f64(),
            seconds: sweep.took.as_secs_f64(),
            smps: sweep.smps,
        }),
        routes: status.routes().map(|routes| Routes {
            engine: routes.engine.name().into(),
            sound: routes.warnings.is_empty(),
            notes: [&routes.notices[..], &routes.warnings].concat(),
        }),
        managers: status.peers.iter().map(manager).collect(),
        drained: status.drained.iter().map(|(drain, state)| kept_out(drain, *state, "by `qpzero ctl drain`")).collect(),
        damped: status.damped.iter().map(damped).collect(),
    }
}

fn kept_out(what: &Drain, state: Avoidance, why: &str) -> KeptOut {
    let (state, remark) = match state {
        Avoidance::Avoided => ("out", ""),
        Avoidance::Absent => ("absent", "; it is absent now"),
        Avoidance::GaveWay => ("in_use", "; IN USE, since hosts would be cut off without it"),
        Avoidance::OverLimit => ("in_use", "; IN USE, since half of a switch's links are damped"),
        Avoidance::Unknown => ("stored", "; it applies once this manager is master"),
    };
    KeptOut {
        name: what.to_string(),
        guid: format!("{:#018x}", what.place.guid),
        port: Some(what.place.number).filter(|&number| number != 0),
        state: state.into(),
        reason: format!("{why}{remark}"),
    }
}
