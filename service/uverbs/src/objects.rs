//! A file's objects, by the handles that the program knows them by.

use std::collections::HashMap;

use nix::errno::Errno;

use crate::cq::Cq;
use crate::error::{Result, refuse};
use crate::memory::{Mr, Mw, Pd};
use crate::qp::Qp;
use crate::srq::Srq;
use crate::xrc::Xrcd;

pub(crate) trait Kind: Sized {
    fn wrap(self) -> Object;
    fn of(object: &mut Object) -> Option<&mut Self>;
}

macro_rules! kinds {
    ($($kind:ident)*) => {
        pub(crate) enum Object {
            $($kind($kind),)*
        }

        $(impl Kind for $kind {
            fn wrap(self) -> Object {
                Object::$kind(self)
            }

            fn of(object: &mut Object) -> Option<&mut Self> {
                if let Object::$kind(inner) = object { Some(inner) } else { None }
            }
        })*
    };
}

kinds!(Pd Mr Mw Cq Srq Qp Xrcd);

/// The service's quotas bound it.
#[derive(Default)]
pub(crate) struct Objects {
    all: HashMap<u32, Object>,
    /// As with the kernel, the handles that are in use stay small.
    free: Vec<u32>,
}

impl Objects {
    pub fn add(&mut self, object: impl Kind) -> u32 {
        let handle = self.free.pop().unwrap_or(self.all.len() as u32);
        self.all.insert(handle, object.wrap());
        handle
    }

    /// The errno values are those of Linux's core/rdma_core.c `rdma_lookup_get_uobject`.
    pub fn get<T: Kind>(&mut self, handle: u32) -> Result<&mut T> {
        match self.all.get_mut(&handle).map(T::of) {
            Some(Some(object)) => Ok(object),
            Some(None) => refuse(Errno::EINVAL, "that handle is of another kind of object"),
            None => refuse(Errno::ENOENT, "this context has no such handle"),
        }
    }

    pub fn remove(&mut self, handle: u32) {
        self.free.extend(self.all.remove(&handle).map(|_| handle));
    }

    pub fn iter(&self) -> impl Iterator<Item = &Object> {
        self.all.values()
    }
}
