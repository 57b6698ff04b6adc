//! Completion queues and their channels.

use std::os::fd::IntoRawFd;
use std::sync::Arc;

use control::{CqInit, CqRing};
use hw::PAGE_SIZE;
use nix::errno::Errno;

use crate::abi::*;
use crate::command::Command;
use crate::error::{Result, refuse, require, supported};
use crate::file::File;
use crate::last_completions::UserCq;
use crate::memory::Pinned;
use crate::pipe::EventPipe;

/// `IB_UVERBS_CQ_FLAGS_IGNORE_OVERRUN`.
const IGNORE_OVERRUN: u32 = 1 << 1;
/// The mlx4 provider leaves it to the kernel to mark a new ring as the card's (mlx4/cq.c `mlx4_init_user_cqes`).
const MLX4_EMPTY: u8 = 0xcc;

pub(crate) struct Cq {
    pub number: u32,
    place: UserCq,
    ring: Pinned,
    _record: Arc<Pinned>,
}

impl File {
    pub(crate) fn cq(&mut self, handle: u32) -> Result<u32> {
        self.objects.get::<Cq>(handle).map(|cq| cq.number)
    }

    /// The program closes a channel without telling us. So it is forgotten when its number comes again.
    pub(crate) fn create_comp_channel(&mut self, command: &mut Command) -> Result<()> {
        let (pipe, theirs) = EventPipe::new(size_of::<ib_uverbs_comp_event_desc>())?;
        let (pipe, descriptor) = (Arc::new(pipe), theirs.into_raw_fd());
        self.events.add_channel(&pipe);
        self.channels.insert(descriptor, pipe);
        command.respond(ib_uverbs_create_comp_channel_resp { fd: descriptor as u32 });
        Ok(())
    }

    fn channel(&self, descriptor: i32) -> Result<Option<Arc<EventPipe>>> {
        match self.channels.get(&descriptor).filter(|pipe| pipe.is_at(descriptor)) {
            None if descriptor >= 0 => refuse(Errno::EBADF, "that is no completion channel of this context"),
            channel => Ok(channel.cloned()),
        }
    }

    /// The entries of a ring for `cqe` completions.
    fn cq_entries(&self, cqe: u32) -> Result<u32> {
        require((1..self.device.max_cq_entries).contains(&cqe), "the card has no completion queues of that size")?;
        Ok((cqe + 1).next_power_of_two())
    }

    fn pin_cq(&self, place: &UserCq) -> Result<(Pinned, CqRing)> {
        let UserCq { ring, entries, entry_size, .. } = *place;
        let pinned = self.pin_ring(ring, entries as usize * entry_size)?;
        let pages = pinned.pages();
        Ok((pinned, CqRing { entries, entry_size, pages }))
    }

    fn make_cq(&mut self, command: &mut Command, request: &ib_uverbs_ex_create_cq) -> Result<ib_uverbs_create_cq_resp> {
        require(request.comp_vector == 0, "there is one completion vector")?;
        let channel = self.channel(request.comp_channel)?;
        let (family, entries) = (self.device.family, self.cq_entries(request.cqe)?);
        supported(request.flags & !IGNORE_OVERRUN == 0, "our driver has no timestamps")?;
        let place = if self.is_mlx5() {
            let own: mlx5_ib_create_cq = command.providers();
            require(matches!(own.cqe_size, 64 | 128) && own.flags == 0, "there is no such kind of completion")?;
            supported(own.cqe_comp_en == 0, "our driver does not compress completions")?;
            UserCq { family, ring: own.buf_addr, entries, entry_size: own.cqe_size as usize, record: own.db_addr }
        } else {
            let own: mlx4_ib_create_cq = command.providers();
            UserCq {
                family,
                ring: own.buf_addr,
                entries,
                entry_size: self.device.cqe_format.size(),
                record: own.db_addr,
            }
        };
        let ((pinned, ring), (record_page, record)) = (self.pin_cq(&place)?, self.pin_record(place.record)?);
        if !self.is_mlx5() {
            let size = entries as usize * place.entry_size;
            let page = &[MLX4_EMPTY; PAGE_SIZE][..size.min(PAGE_SIZE)];
            (place.ring..)
                .step_by(PAGE_SIZE)
                .take(ring.pages.len())
                .try_for_each(|at| self.memory().write(at, page))?;
        }
        let init = CqInit { ring, record, uar: self.doorbells(false)?, ignores_overrun: request.flags != 0 };
        let number = self.control().create_cq(&init)?;
        self.events.add_cq(number, place, channel, request.user_handle);
        command.respond_to_provider(number);
        let cq_handle = self.objects.add(Cq { number, place, ring: pinned, _record: record_page });
        Ok(ib_uverbs_create_cq_resp { cq_handle, cqe: entries - 1 })
    }

    pub(crate) fn create_cq(&mut self, command: &mut Command) -> Result<()> {
        let ib_uverbs_create_cq { user_handle, cqe, comp_vector, comp_channel, .. } = command.request();
        let request = ib_uverbs_ex_create_cq { user_handle, cqe, comp_vector, comp_channel, ..Default::default() };
        self.make_cq(command, &request).map(|response| command.respond(response))
    }

    pub(crate) fn create_cq_ex(&mut self, command: &mut Command) -> Result<()> {
        let request: ib_uverbs_ex_create_cq = command.extensible_request()?;
        require(request.comp_mask == 0 && request.reserved == 0, "a completion queue has unknown attributes")?;
        let (base, response_length) =
            (self.make_cq(command, &request)?, command.response_length::<ib_uverbs_ex_create_cq_resp>());
        command.respond(ib_uverbs_ex_create_cq_resp { base, comp_mask: 0, response_length });
        Ok(())
    }

    pub(crate) fn resize_cq(&mut self, command: &mut Command) -> Result<()> {
        let request: ib_uverbs_resize_cq = command.request();
        let &mut Cq { number, place: old, .. } = self.objects.get(request.cq_handle)?;
        // The two families' requests start alike.
        let own: mlx5_ib_resize_cq = command.providers();
        require(
            !self.is_mlx5() || usize::from(own.cqe_size) == old.entry_size,
            "a resize cannot change the size of a completion",
        )?;
        let place = UserCq { ring: own.buf_addr, entries: self.cq_entries(request.cqe)?, ..old };
        if place.entries != old.entries {
            let (pinned, ring) = self.pin_cq(&place)?;
            self.control().resize_cq(number, &ring)?;
            self.events.move_cq(number, place);
            let cq: &mut Cq = self.objects.get(request.cq_handle)?;
            (cq.place, cq.ring) = (place, pinned);
        }
        command.respond(ib_uverbs_resize_cq_resp { cqe: place.entries - 1, reserved: 0 });
        Ok(())
    }

    pub(crate) fn destroy_cq(&mut self, command: &mut Command) -> Result<()> {
        let handle = command.request::<ib_uverbs_destroy_cq>().cq_handle;
        let number = self.cq(handle)?;
        self.control().destroy_cq(number)?;
        let (comp_events_reported, async_events_reported) = self.events.remove_cq(number);
        command.respond(ib_uverbs_destroy_cq_resp { comp_events_reported, async_events_reported });
        self.objects.remove(handle);
        Ok(())
    }
}
