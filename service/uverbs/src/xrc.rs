//! XRC domains, and the targets in them.

use std::os::unix::fs::{MetadataExt, OpenOptionsExt};

use control::{QpType, XrcdFile};
use nix::errno::Errno;
use nix::libc::{O_CREAT, O_EXCL, O_PATH};

use crate::abi::*;
use crate::command::Command;
use crate::error::{Result, refuse, require};
use crate::file::File;
use crate::objects::Object;
use crate::pipe::path_of;
use crate::qp::{Qp, XRC_TARGET};

pub(crate) struct Xrcd {
    number: u32,
    /// While it is open, no other file gets its inode.
    _file: Option<std::fs::File>,
}

impl File {
    /// For a command that uses the domain. Linux has one errno there for every wrong handle.
    pub(crate) fn xrcd(&mut self, handle: u32) -> Result<u32> {
        self.objects.get::<Xrcd>(handle).map(|xrcd| xrcd.number).or(refuse(Errno::EINVAL, "that is no XRC domain"))
    }

    pub(crate) fn open_xrcd(&mut self, command: &mut Command) -> Result<()> {
        let request: ib_uverbs_open_xrcd = command.request();
        let (descriptor, has) = (request.fd.cast_signed(), |flag: i32| request.oflags.cast_signed() & flag != 0);
        let open =
            || std::fs::File::options().read(true).custom_flags(O_PATH).open(path_of(descriptor)).or(Err(Errno::EBADF));
        let file = (descriptor != -1).then(open).transpose()?;
        let named = |file: std::fs::Metadata| XrcdFile {
            id: (file.dev(), file.ino()),
            may_create: has(O_CREAT),
            must_create: has(O_EXCL),
        };
        let number = self.control().open_xrcd(file.as_ref().map(std::fs::File::metadata).transpose()?.map(named))?;
        command.respond(ib_uverbs_open_xrcd_resp { xrcd_handle: self.objects.add(Xrcd { number, _file: file }) });
        Ok(())
    }

    pub(crate) fn close_xrcd(&mut self, command: &mut Command) -> Result<()> {
        let handle = command.request::<ib_uverbs_close_xrcd>().xrcd_handle;
        let number = self.objects.get::<Xrcd>(handle)?.number;
        let uses_it = |object: &Object| match object {
            Object::Qp(qp) => qp.xrcd_handle == Some(handle),
            Object::Srq(srq) => srq.xrcd_handle == Some(handle),
            _ => false,
        };
        if self.objects.iter().any(uses_it) {
            return refuse(Errno::EBUSY, "the XRC domain still has queues");
        }
        self.control().close_xrcd(number)?;
        self.objects.remove(handle);
        Ok(())
    }

    pub(crate) fn create_xrc_target(&mut self, xrcd_handle: u32, user_handle: u64) -> Result<ib_uverbs_create_qp_resp> {
        let xrcd = self.xrcd(xrcd_handle)?;
        let number = self.control().create_xrc_target(xrcd)?;
        Ok(self.add_target(number, xrcd_handle, user_handle))
    }

    pub(crate) fn open_qp(&mut self, command: &mut Command) -> Result<()> {
        let request: ib_uverbs_open_qp = command.request();
        let xrcd = self.xrcd(request.pd_handle)?;
        require(request.qp_type == XRC_TARGET, "only the target of XRC can be opened")?;
        self.control().open_xrc_target(xrcd, request.qpn)?;
        command.respond(self.add_target(request.qpn, request.pd_handle, request.user_handle));
        Ok(())
    }

    fn add_target(&mut self, number: u32, xrcd_handle: u32, user_handle: u64) -> ib_uverbs_create_qp_resp {
        self.add_qp(Qp { xrcd_handle: Some(xrcd_handle), ..Qp::new(QpType::XrcTarget, number, user_handle) })
    }
}
