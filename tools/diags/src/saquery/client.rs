//! Asking the SA, and the stock tool's exit statuses when that fails.

use fabric::query::{QueryError, Session};
use mad::attr::ClassPortInfo;
use mad::number::stock;
use mad::sa::{self, NodeRecord, Record};
use mad::{Address, MadPort, Message, Packet, method};

use crate::options::Settings;
use crate::output::{FAILED, Outcome, ToolError};
use crate::stock_errors;

// The stock tool exits with Linux's errno values.
const EIO: u8 = 5;
pub const EINVAL: u8 = 22;
const ENONET: u8 = 64;
const ETIMEDOUT: u8 = 110;

/// A record, and which of its components count.
#[derive(Default)]
pub struct Query<R> {
    record: R,
    mask: u64,
    pub modifier: u32,
}

impl<R: Record> Query<R> {
    /// Adds a component, if it has a value.
    pub fn with<T>(mut self, component: u64, value: Option<T>, set: impl FnOnce(R, T) -> R) -> Self {
        if let Some(value) = value {
            self.record = set(self.record, value);
            self.mask |= component;
        }
        self
    }
}

pub struct Client<'a> {
    session: Session<'a>,
    to: Address,
    key: u64,
}

impl<'a> Client<'a> {
    pub fn new(port: &'a mut dyn MadPort, settings: &'a Settings, key: u64) -> Outcome<Self> {
        let session = settings.session(port)?;
        if session.local.sm_lid == 0 {
            return Err(ToolError::exit(FAILED, "no subnet manager has set up the local port; start one"));
        }
        let to =
            Address { sl: session.local.sm_sl, pkey_index: settings.pkey_index, ..Address::qp1(session.local.sm_lid) };
        Ok(Self { session, to, key })
    }

    fn ask(&mut self, request: Packet) -> Outcome<Message> {
        let lid = self.to.lid;
        let response = self.session.pipeline.ask(self.to, request.with_sa_key(self.key));
        let response = response.map_err(|cause| ToolError::exit(EIO, cause))?.ok_or_else(|| {
            stock_errors::line("Query SA failed: Connection timed out");
            let key = if self.key == 0 { "" } else { "; it ignores queries with a wrong key" };
            ToolError::exit(ETIMEDOUT, format_args!("the SA at LID {lid} does not answer{key}"))
        })?;
        let meaning = match response.packet().status() {
            0 => return Ok(response),
            sa::status::NO_RESOURCES => "it lacks the resources; narrow the query".into(),
            sa::status::REQUEST_INVALID => "the query is invalid, or needs --smkey".into(),
            sa::status::NO_RECORDS => "no record matches".into(),
            sa::status::TOO_MANY_RECORDS => "more than one record matches".into(),
            sa::status::INVALID_GID => "a GID is invalid".into(),
            sa::status::INSUFFICIENT_COMPONENTS => "the query lacks a component".into(),
            sa::status::DENIED => "the query is denied".into(),
            other => QueryError::Status(other).to_string(),
        };
        let status = response.packet().status();
        stock_errors::sa_refused(status);
        Err(ToolError::exit(EIO, format_args!("the SA at LID {lid} answered {status:#06x}: {meaning}")))
    }

    pub fn table<R: Record>(&mut self, query: Query<R>) -> Outcome<Vec<R>> {
        let request = sa::request(method::GET_TABLE, &query.record, query.mask).with_modifier(query.modifier);
        Ok(sa::table(&self.ask(request)?.bytes).collect())
    }

    pub fn all<R: Record>(&mut self) -> Outcome<Vec<R>> {
        self.table(Query::default())
    }

    pub fn class_port_info(&mut self) -> Outcome<ClassPortInfo> {
        Ok(self.ask(sa::request(method::GET, &ClassPortInfo::default(), 0))?.packet().payload())
    }

    /// A LID, or the LID of the first node with this description.
    pub fn lid(&mut self, word: &str) -> Outcome<u16> {
        if !word.starts_with(|c: char| c.is_ascii_alphabetic()) {
            let lid = u16::try_from(stock::leading(word)).ok().filter(|&lid| lid != 0);
            return lid.ok_or_else(|| ToolError::exit(EINVAL, format_args!("{word:?} is not a LID")));
        }
        let nodes: Vec<NodeRecord> = self.all()?;
        let node = nodes.iter().find(|node| node.description().bytes() == word.as_bytes());
        node.map(NodeRecord::lid).ok_or_else(|| {
            ToolError::exit(ENONET, format_args!("no node is named {word:?}; `saquery -D` lists the adapters"))
        })
    }

    /// Reads `lid[/number[/number]]`.
    pub fn place(&mut self, word: Option<&String>) -> Outcome<(Option<u16>, Option<u16>, Option<u16>)> {
        let Some(word) = word else { return Ok((None, None, None)) };
        let mut parts = word.split('/');
        let lid = self.lid(parts.next().unwrap_or_default())?;
        let mut next = || {
            let part = parts.next().filter(|part| part.starts_with(|c: char| c.is_ascii_digit()));
            part.map(|part| stock::leading(part) as u16)
        };
        Ok((Some(lid), next(), next()))
    }
}
