//! A context whose client is another process.

use std::os::fd::BorrowedFd;

use control::{Control, ErrorKind, Result, ServedContext};
use hw::{ClientProcess, SharedPage, UserPages};

use super::Context;
use crate::Error;
use crate::common::driver::VerbsDriver;
use crate::common::objects::ObjectKind;

pub(super) struct Served<D: VerbsDriver> {
    /// It comes first, so that its queues stop before the process is let go.
    pub context: Context<D>,
    pub process: Box<dyn ClientProcess>,
}

impl<D: VerbsDriver> ServedContext for Served<D> {
    fn control(&self) -> &dyn Control {
        &self.context
    }

    fn container(&self) -> Option<BorrowedFd<'_>> {
        self.process.container()
    }

    fn map(&self, pages: &UserPages) -> Result<u64> {
        let Context { memory, quotas, card, .. } = &self.context;
        if !pages.is_valid() {
            return Err(ErrorKind::Invalid.because(format!("{pages:x?} are not whole pages of a process")));
        }
        if memory.count() >= quotas.mappings {
            return Err(ErrorKind::Exhausted.because(format!("a context has at most {} mappings", quotas.mappings)));
        }
        card.with(|_| Ok(memory.add_clients(self.process.map(pages).map_err(Error::from)?)))
    }

    fn unmap(&self, address: u64) -> Result<()> {
        self.context.memory.remove_clients(address)
    }

    fn share_uar(&self, uar: u32) -> Result<SharedPage> {
        self.context.card.with(|path| {
            path.find(self.context.id, ObjectKind::Uar.handle(uar))?;
            Ok(self.process.share_page(D::UAR_BAR, uar).map_err(Error::from)?)
        })
    }
}
