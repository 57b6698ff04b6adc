//! Queries through one local port, many at a time.

use std::collections::{HashMap, HashSet};
use std::fmt;

use mad::attr::ClassPortInfo;
use mad::sa::{Gid, PathRecord};
use mad::{
    Address, Attribute, Layout, MadPort, Message, Packet, Patience, Pipeline, PortStatus, class, method, status,
};

use super::options::Settings;
use super::output::{OrFail, Outcome};
use super::stock_errors;
use super::target::{Form, Target, unicast_lid};
use mad::number::stock;

/// Stock tries three times in all (rdma-core libibmad/mad.h `MAD_DEF_RETRIES`).
const RETRIES: u32 = 2;
/// The most queries in flight for each destination. VL15 has no flow control, so a full agent drops them.
const AGENT_WINDOW: usize = 4;
const NO_LID: &str = "the port has no LID; is a subnet manager running?";

/// Why a query brought no attribute.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unanswered {
    TimedOut,
    Status(u16),
    /// The query could not be sent, or its answer could not be used.
    Port(String),
}

impl fmt::Display for Unanswered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TimedOut => f.write_str("no answer (check the address, the route and the M_Key, or raise -t)"),
            Self::Status(code) => {
                let meaning = match *code {
                    status::BUSY => ": busy",
                    status::BAD_VERSION => ": unsupported version",
                    status::UNSUPPORTED_METHOD => ": unsupported method",
                    status::UNSUPPORTED_ATTRIBUTE => ": unsupported attribute",
                    status::INVALID_VALUE => ": a port number or another value is invalid",
                    _ => "",
                };
                write!(f, "refused with MAD status {code:#x}{meaning}")
            }
            Self::Port(cause) => f.write_str(cause),
        }
    }
}

pub type Answer<T = Packet> = Result<T, Unanswered>;

/// The attribute in an answer.
pub fn payload<L: Layout>(answer: &Answer) -> Answer<L> {
    answer.as_ref().map(Packet::payload).map_err(Clone::clone)
}

pub struct Session<'a> {
    pub pipeline: Pipeline<'a>,
    pub settings: &'a Settings,
    /// Our own port, as it was at the start.
    pub local: PortStatus,
    /// Whether queries that time out are left to the caller to report.
    pub is_quiet: bool,
}

impl<'a> Session<'a> {
    pub fn new(port: &'a mut dyn MadPort, settings: &'a Settings) -> Outcome<Self> {
        let local = port.status().or_fail("can't resolve self port (null)")?;
        let mut pipeline = Pipeline::new(port);
        pipeline.patience = Patience { timeout: settings.timeout, retries: RETRIES };
        Ok(Self { pipeline, settings, local, is_quiet: false })
    }

    /// Answers in the order of the requests. SMPs get the M_Key, and other classes may be redirected once.
    pub fn ask_all(&mut self, requests: impl IntoIterator<Item = (Address, Packet)>) -> Vec<Answer> {
        let mut requests: Vec<_> = requests.into_iter().collect();
        for (to, request) in &mut requests {
            if class::is_subnet_management(request.class()) {
                request.set_m_key(self.settings.m_key);
            } else {
                to.pkey_index = self.settings.pkey_index;
            }
        }
        let mut responses = self.exchange(&requests);
        let (places, again): (Vec<_>, Vec<_>) = (requests.iter().zip(&responses).enumerate())
            .filter_map(|(place, ((to, request), response))| {
                Some((place, (redirected(to, response.as_ref().ok()?)?, *request)))
            })
            .unzip();
        for (place, response) in places.into_iter().zip(self.exchange(&again)) {
            responses[place] = response;
        }
        // Stock would have stopped at a node's first failure.
        let mut reported = HashSet::new();
        for ((to, request), response) in requests.iter().zip(&mut responses) {
            if let Ok(code @ 1..) = response.as_ref().map(Packet::status) {
                *response = Err(Unanswered::Status(code));
            }
            if let Some(cause) = response.as_ref().err().filter(|_| !self.is_quiet) {
                let target = Target::of(to, request);
                if reported.insert((target.lid, target.path)) {
                    stock_errors::query_failed(&target, cause);
                }
            }
            if self.settings.show_queries || (self.settings.show_errors && response.is_err()) {
                show(to, request, response);
            }
        }
        responses
    }

    /// Takes one request for each destination in turn, so that no agent is flooded and a silent one holds little of
    /// the window.
    fn exchange(&mut self, requests: &[(Address, Packet)]) -> Vec<Answer> {
        let mut counts = HashMap::<_, usize>::new();
        let mut turns = Vec::with_capacity(requests.len());
        for (place, (to, request)) in requests.iter().enumerate().filter(|(_, (to, _))| to.lid != 0) {
            let count = counts.entry((to.lid, request.is_directed().then(|| request.path()))).or_default();
            turns.push((*count, place));
            *count += 1;
        }
        turns.sort_unstable();

        let window = self.pipeline.window;
        self.pipeline.window = window.min(AGENT_WINDOW * counts.len());
        let mut responses = vec![None; requests.len()];
        let numbered = turns.into_iter().map(|(_, place)| (place, requests[place].0, requests[place].1));
        let ended = self.pipeline.ask_each(numbered, |place, response| {
            responses[place] = Some(response.map(Message::packet).ok_or(Unanswered::TimedOut));
        });
        self.pipeline.window = window;
        let lost = Unanswered::Port(ended.map_or_else(|error| error.to_string(), |()| NO_LID.into()));
        responses.into_iter().map(|response| response.unwrap_or_else(|| Err(lost.clone()))).collect()
    }

    /// [`ask_all`](Self::ask_all) for lists of requests, such as one for each node.
    pub fn ask_lists(&mut self, lists: Vec<Vec<(Address, Packet)>>) -> Vec<Vec<Answer>> {
        let lengths: Vec<_> = lists.iter().map(Vec::len).collect();
        let mut answers = self.ask_all(lists.into_iter().flatten()).into_iter();
        lengths.into_iter().map(|length| answers.by_ref().take(length).collect()).collect()
    }

    /// [`ask_all`](Self::ask_all) for a fixed number of requests.
    pub fn ask_together<const N: usize>(&mut self, requests: [(Address, Packet); N]) -> [Answer; N] {
        let answers = self.ask_all(requests);
        std::array::from_fn(|place| answers[place].clone())
    }

    pub fn ask(&mut self, request: (Address, Packet)) -> Answer {
        let [answer] = self.ask_together([request]);
        answer
    }

    pub fn get<A: Attribute>(&mut self, target: &Target, modifier: u32) -> Answer<A> {
        payload(&self.ask(target.get::<A>(modifier)))
    }

    /// One attribute of one node, for each modifier.
    pub fn get_each<A: Attribute>(
        &mut self,
        target: &Target,
        modifiers: impl IntoIterator<Item = u32>,
    ) -> Vec<Answer<A>> {
        let requests = modifiers.into_iter().map(|modifier| target.get::<A>(modifier));
        self.ask_all(requests).iter().map(payload).collect()
    }

    pub fn set<A: Attribute>(&mut self, target: &Target, modifier: u32, value: &A) -> Answer<A> {
        payload(&self.ask(target.set(modifier, value)))
    }

    /// [`find`](Self::find), failing in stock's words.
    pub fn resolve(&mut self, form: Form, text: &str) -> Outcome<Target> {
        self.find(form, text).or_fail(format_args!("can't resolve destination port {text}"))
    }

    /// The port that `text` names.
    pub fn find(&mut self, form: Form, text: &str) -> Result<Target, String> {
        let administrator = match form {
            Form::Lid => return unicast_lid(text).map(Target::at),
            Form::Path => return Target::directed(text),
            Form::Guid { administrator } => administrator,
        };
        let guid = stock::leading(text);
        if guid == 0 {
            return Err(format!("{text:?} is not a GUID such as 0x0002c903007b78b0"));
        }
        let (to, request) = self.path_query(administrator, guid)?;
        let path: PathRecord = payload(&self.ask((to, request))).map_err(|cause| match cause {
            Unanswered::Status(_) => {
                format!("the subnet administrator knows no path to port GUID {guid:#018x}")
            }
            _ => format!("the subnet administrator at LID {}: {cause}", to.lid),
        })?;
        let mut target = Target::at(path.dlid());
        target.sl = path.sl();
        Ok(target)
    }

    /// The request for a path from our port to this one (rdma-core libibmad/sa.c `ib_path_query_via`).
    pub fn path_query(&self, administrator: Option<u16>, guid: u64) -> Result<(Address, Packet), String> {
        let to = match (administrator, self.local.sm_lid) {
            (Some(lid), _) => Address::qp1(lid),
            (None, 0) => return Err("no subnet manager has set up the local port".into()),
            (None, lid) => Address { sl: self.local.sm_sl, ..Address::qp1(lid) },
        };
        let to = Address { pkey_index: self.settings.pkey_index, ..to };
        let prefix = Some(self.local.gid_prefix).filter(|prefix| *prefix != 0);
        let gid = |guid| Gid::new(prefix.unwrap_or(Gid::LINK_LOCAL_PREFIX), guid);
        let record = PathRecord::default().with_sgid(gid(self.local.guid)).with_dgid(gid(guid));
        Ok((to, mad::sa::request(method::GET, &record, PathRecord::SGID | PathRecord::DGID)))
    }
}

/// Where a response sends us instead (rdma-core libibmad/rpc.c `redirect_port`).
fn redirected(to: &Address, response: &Packet) -> Option<Address> {
    if to.qp == 0 || response.status() != status::REDIRECT {
        return None;
    }
    let new: ClassPortInfo = response.payload();
    let (lid, qp, qkey) = (new.redirect_lid(), new.redirect_qp(), new.redirect_q_key());
    (lid != 0).then_some(Address { lid, qp, qkey, sl: new.redirect_sl(), ..*to })
}

fn show(to: &Address, request: &Packet, answer: &Answer) {
    let route = if request.is_directed() { format!(" route {}", request.path()) } else { String::new() };
    tracing::info!(
        "class {:#x} method {:#x} attribute {:#x} modifier {:#x} to LID {}{route}: {}",
        request.class(),
        request.method(),
        request.attribute(),
        request.modifier(),
        to.lid,
        answer.as_ref().map_or_else(ToString::to_string, |_| "answered".into()),
    );
}
