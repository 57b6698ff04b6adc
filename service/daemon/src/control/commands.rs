//! What a manager does for each command. It runs on the client's thread, and may wait.

use std::time::{Duration, Instant};

use sm::supervisor::{GLANCE, Member, Roster};

use protocol::control::{Command, LONGEST_WAIT, Reply, Request, Rerouted};

pub fn carry_out(request: &Request, roster: &Roster) -> Reply {
    let deadline = Instant::now() + Duration::from_secs(request.timeout.min(LONGEST_WAIT));
    let members = loop {
        match roster.members() {
            Some(members) => break members,
            None if Instant::now() < deadline => std::thread::sleep(GLANCE),
            None => return Reply::Refused("the manager is still in its first sweep; give a longer --timeout".into()),
        }
    };
    if members.is_empty() {
        return Reply::Refused("no subnet is managed: no port has link and can run a manager; see the log".into());
    }
    match request.command {
        Command::Reroute => Reply::Rerouted(reroute(&members, deadline)),
    }
}

fn reroute(members: &[Member], deadline: Instant) -> Vec<Rerouted> {
    let tickets: Vec<_> = members.iter().map(|member| member.control.reroute()).collect();
    let result = |(Member { port, control }, ticket): (&Member, _)| {
        let answer = control.await_rerouted(ticket, deadline.saturating_duration_since(Instant::now()));
        let answer =
            answer.unwrap_or_else(|| Err("the tables were not written in time; the manager carries on".into()));
        let role = control.outcomes().pop().unwrap_or_default().role;
        Rerouted {
            port_guid: format!("{:#018x}", port.guid()),
            role: role.name().into(),
            moved: answer.as_ref().ok().copied(),
            problems: answer.err().into_iter().collect(),
        }
    };
    members.iter().zip(tickets).map(result).collect()
}
