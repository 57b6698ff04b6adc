//! The objects that contexts have on a card, and the count of what each context holds.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use control::{ErrorKind, QpAttr, QpType, Quotas};
use hw::{ClientDma, Dma};

use super::driver::{QueueId, VerbsDriver};

/// In the order of destruction: none uses one of an earlier kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ObjectKind {
    Qp,
    Srq,
    Cq,
    Mw,
    Mr,
    Xrcd,
    Pd,
    Uar,
}

impl ObjectKind {
    pub fn handle(self, number: u32) -> Handle {
        Handle { kind: self, number: number.into() }
    }

    /// `serial` has more than 32 bits, so no client can name the object.
    pub fn half_made(self, serial: u64) -> Handle {
        Handle { kind: self, number: serial }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Qp => "queue pair",
            Self::Srq => "shared receive queue",
            Self::Cq => "completion queue",
            Self::Mw => "memory window",
            Self::Mr => "memory region",
            Self::Xrcd => "XRC domain",
            Self::Pd => "protection domain",
            Self::Uar => "doorbell page",
        }
    }

    fn quota(self, quotas: &Quotas) -> usize {
        let Quotas { qps, srqs, cqs, mws, mrs, xrcds, pds, uars, .. } = *quotas;
        [qps, srqs, cqs, mws, mrs, xrcds, pds, uars][self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Handle {
    pub kind: ObjectKind,
    number: u64,
}

impl Handle {
    pub fn number(self) -> u32 {
        self.number as u32
    }
}

impl fmt::Display for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:#x}", self.kind.name(), self.number)
    }
}

/// Keeps memory within the card's reach.
#[derive(Clone)]
pub enum Pinned {
    Own(Dma),
    Client(#[expect(dead_code, reason = "it is only held")] Arc<ClientDma>),
}

/// It lasts while a context holds it, or another object uses it.
pub struct Object<D: VerbsDriver> {
    pub held: D::Held,
    /// Its ring or region, and how many translations that takes.
    pub memory: Vec<Pinned>,
    pub pages: usize,
    pub record: Vec<Pinned>,
    pub uses: Vec<Handle>,
    pub users: usize,
    /// Contexts. Only an XRC domain or target has several.
    pub holders: Vec<u64>,
    /// What its events name.
    pub queues: Vec<QueueId>,
    pub details: Details,
    pub qp: Option<Qp<D>>,
}

/// What later verbs need to know of an object.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Details {
    #[default]
    None,
    Cq {
        entry_size: usize,
    },
    Srq {
        entries: u32,
        is_xrc: bool,
    },
    /// The device and inode of the file by which it is shared.
    Xrcd((u64, u64)),
    XrcPlaceholder,
}

impl<D: VerbsDriver> Object<D> {
    pub fn using(uses: impl IntoIterator<Item = Handle>) -> Self {
        let (held, memory, record, holders, queues, details) = Default::default();
        let uses = uses.into_iter().collect();
        Self { held, memory, pages: 0, record, uses, users: 0, holders, queues, details, qp: None }
    }
}

pub struct Qp<D: VerbsDriver> {
    pub inner: D::Qp,
    pub qp_type: QpType,
    /// Its state and what else a [`Transition`](super::qp::Transition) repeats, as last set.
    pub attr: QpAttr,
    /// The multicast groups that it is attached to.
    pub groups: Vec<u128>,
}

/// What one context holds.
pub struct Holdings {
    quotas: Quotas,
    /// How often it has opened each object.
    openings: BTreeMap<Handle, usize>,
    counts: [usize; ObjectKind::Uar as usize + 1],
    pages: usize,
}

impl Holdings {
    pub fn new(quotas: Quotas) -> Self {
        Self { quotas, openings: BTreeMap::new(), counts: [0; _], pages: 0 }
    }

    pub fn check_room(&self, kind: ObjectKind, pages: usize) -> control::Result<()> {
        let quota = kind.quota(&self.quotas);
        if self.counts[kind as usize] >= quota {
            return Err(ErrorKind::Exhausted.because(format!("a context has at most {quota} {}s", kind.name())));
        }
        self.check_pages(pages)
    }

    pub fn check_pages(&self, more: usize) -> control::Result<()> {
        let quota = self.quotas.pages;
        let text = || format!("a context has at most {quota} pages in its rings and memory regions");
        if more > quota - self.pages { Err(ErrorKind::Exhausted.because(text())) } else { Ok(()) }
    }

    pub fn add(&mut self, handle: Handle, pages: usize) -> control::Result<()> {
        self.check_room(handle.kind, pages)?;
        *self.openings.entry(handle).or_default() += 1;
        self.counts[handle.kind as usize] += 1;
        self.pages += pages;
        Ok(())
    }

    pub fn exchange_pages(&mut self, old: usize, new: usize) {
        self.pages = self.pages - old + new;
    }

    pub fn openings(&self, handle: Handle) -> usize {
        self.openings.get(&handle).copied().unwrap_or(0)
    }

    /// Ends one opening.
    pub fn remove(&mut self, handle: Handle, pages: usize) {
        if let Some(more @ 2..) = self.openings.remove(&handle) {
            self.openings.insert(handle, more - 1);
        }
        self.counts[handle.kind as usize] -= 1;
        self.pages -= pages;
    }

    /// In the order of destruction.
    pub fn into_handles(self) -> impl Iterator<Item = Handle> {
        self.openings.into_keys()
    }
}
