//! Queries through one local port, many at a time.

use std::fmt;
use std::time::Duration;

use mad::attr::ClassPortInfo;
use mad::sa::{self, Gid, PathRecord};
use mad::{
    Address, Attribute, Layout, MadPort, Message, Packet, Patience, Pipeline, PortError, PortStatus, class, method,
    status,
};
use rustc_hash::FxHashMap;

use super::target::Target;

/// The most queries in flight for each destination. VL15 has no flow control, so a full agent drops them.
const AGENT_WINDOW: usize = 4;
const NO_LID: &str = "the port has no LID; is a subnet manager running?";

/// Why a query brought no attribute.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum QueryError {
    TimedOut,
    Status(u16),
    /// The query could not be sent, or its answer could not be used.
    Port(String),
}

impl fmt::Display for QueryError {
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

pub type Answer<T = Packet> = Result<T, QueryError>;

/// The attribute in an answer.
pub fn payload<L: Layout>(answer: &Answer) -> Answer<L> {
    answer.as_ref().map(Packet::payload).map_err(Clone::clone)
}

pub type Request = (Address, Packet);

/// Is shown each batch of requests, with their answers.
pub type Observer = Box<dyn FnMut(&[Request], &[Answer])>;

pub struct Session<'a> {
    pub pipeline: Pipeline<'a>,
    /// Our own port, as it was at the start.
    pub local: PortStatus,
    pub m_key: u64,
    /// For all but SMPs.
    pub pkey_index: u16,
    pub observer: Observer,
}

impl<'a> Session<'a> {
    pub fn new(port: &'a mut dyn MadPort) -> Result<Self, PortError> {
        let local = port.status()?;
        Ok(Self { pipeline: Pipeline::new(port), local, m_key: 0, pkey_index: 0, observer: Box::new(|_, _| ()) })
    }

    /// Answers in the order of the requests. SMPs get the M_Key, and other classes may be redirected once.
    pub fn ask_all(&mut self, requests: impl IntoIterator<Item = Request>) -> Vec<Answer> {
        let mut requests: Vec<_> = requests.into_iter().collect();
        for (to, request) in &mut requests {
            if class::is_subnet_management(request.class()) {
                request.set_m_key(self.m_key);
            } else {
                to.pkey_index = self.pkey_index;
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
        for response in &mut responses {
            if let Ok(code @ 1..) = response.as_ref().map(Packet::status) {
                *response = Err(QueryError::Status(code));
            }
        }
        (self.observer)(&requests, &responses);
        responses
    }

    /// Sends the first request of every destination, then the second, and so on. That floods no agent, and a silent
    /// one holds little of the window.
    fn exchange(&mut self, requests: &[Request]) -> Vec<Answer> {
        let mut counts = FxHashMap::<_, usize>::default();
        let mut rounds = Vec::with_capacity(requests.len());
        for (place, (to, request)) in requests.iter().enumerate().filter(|(_, (to, _))| to.lid != 0) {
            let count = counts.entry((to.lid, request.is_directed().then(|| request.path()))).or_default();
            rounds.push((*count, place));
            *count += 1;
        }
        rounds.sort_unstable();

        let window = self.pipeline.window;
        self.pipeline.window = window.min(AGENT_WINDOW * counts.len());
        let mut responses = vec![None; requests.len()];
        let numbered = rounds.into_iter().map(|(_, place)| (place, requests[place].0, requests[place].1));
        let ended = self.pipeline.ask_each(numbered, |place, response| {
            responses[place] = Some(response.map(Message::packet).ok_or(QueryError::TimedOut));
        });
        self.pipeline.window = window;
        let lost = QueryError::Port(ended.map_or_else(|error| error.to_string(), |()| NO_LID.into()));
        responses.into_iter().map(|response| response.unwrap_or_else(|| Err(lost.clone()))).collect()
    }

    /// [`ask_all`](Self::ask_all) for lists of requests, such as one for each node.
    pub fn ask_lists(&mut self, lists: Vec<Vec<Request>>) -> Vec<Vec<Answer>> {
        let lengths: Vec<_> = lists.iter().map(Vec::len).collect();
        let mut answers = self.ask_all(lists.into_iter().flatten()).into_iter();
        lengths.into_iter().map(|length| answers.by_ref().take(length).collect()).collect()
    }

    /// [`ask_all`](Self::ask_all) for a fixed number of requests.
    pub fn ask_together<const N: usize>(&mut self, requests: [Request; N]) -> [Answer; N] {
        let answers = self.ask_all(requests);
        std::array::from_fn(|place| answers[place].clone())
    }

    pub fn ask(&mut self, request: Request) -> Answer {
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

    /// The port with this GUID, according to the SA at `sa_lid` or else at our port's SM.
    pub fn find_guid(&mut self, sa_lid: Option<u16>, guid: u64) -> Result<Target, String> {
        let (to, request) = self.path_query(sa_lid, guid)?;
        let path: PathRecord = payload(&self.ask((to, request))).map_err(|cause| match cause {
            QueryError::Status(_) => {
                format!("the subnet administrator knows no path to port GUID {guid:#018x}")
            }
            _ => format!("the subnet administrator at LID {}: {cause}", to.lid),
        })?;
        let mut target = Target::at(path.dlid());
        target.sl = path.sl();
        Ok(target)
    }

    /// The SL by which each LID is reached, from the paths to one port or to all.
    pub fn service_levels(&mut self, port_guid: Option<u64>) -> Result<FxHashMap<u16, u8>, String> {
        let (to, request) = self.path_query(None, port_guid.unwrap_or(0))?;
        let wanted = request.payload::<PathRecord>().with_path_count(1).with_reversible(true);
        let mask = PathRecord::SGID | PathRecord::PATH_COUNT | PathRecord::REVERSIBLE;
        let mask = mask | port_guid.map_or(0, |_| PathRecord::DGID);

        // The stock tool allows this long for so large an answer (ibqueryerrors.c `DEFAULT_HALF_WORLD_PR_TIMEOUT`).
        let usual = self.pipeline.patience;
        self.pipeline.patience = Patience { timeout: usual.timeout.max(Duration::from_secs(3)), retries: 0 };
        let answer = self.pipeline.ask(to, sa::request(method::GET_TABLE, &wanted, mask));
        self.pipeline.patience = usual;

        let failed = |cause: QueryError| format!("the subnet administrator at LID {}: {cause}", to.lid);
        let answer = answer.map_err(|error| error.to_string())?.ok_or_else(|| failed(QueryError::TimedOut))?;
        match answer.packet().status() {
            0 => Ok(sa::table(&answer.bytes).map(|path: PathRecord| (path.dlid(), path.sl())).collect()),
            status => Err(failed(QueryError::Status(status))),
        }
    }

    /// The request for a path from our port to this one (rdma-core libibmad/sa.c `ib_path_query_via`).
    fn path_query(&self, sa_lid: Option<u16>, guid: u64) -> Result<Request, String> {
        let to = match (sa_lid, self.local.sm_lid) {
            (Some(lid), _) => Address::qp1(lid),
            (None, 0) => return Err("no subnet manager has set up the local port".into()),
            (None, lid) => Address { sl: self.local.sm_sl, ..Address::qp1(lid) },
        };
        let to = Address { pkey_index: self.pkey_index, ..to };
        let prefix = Some(self.local.gid_prefix).filter(|prefix| *prefix != 0);
        let gid = |guid| Gid::new(prefix.unwrap_or(Gid::LINK_LOCAL_PREFIX), guid);
        let record = PathRecord::default().with_sgid(gid(self.local.guid)).with_dgid(gid(guid));
        Ok((to, sa::request(method::GET, &record, PathRecord::SGID | PathRecord::DGID)))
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
