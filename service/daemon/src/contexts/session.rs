//! The life of one context.

use std::fs::File;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use ::control::{ErrorKind, Quotas, ServedContext};
use context::{Call, Outcome};
use protocol::{Descriptors, FrameWriter, decode, read_one_frame};

use super::notices::Notices;
use super::{CardSource, Lease};

/// A card has several times as much, so that no one program can take it all.
const QUOTAS: Quotas = Quotas {
    uars: 16,
    pds: 8192,
    mrs: 32_768,
    mws: 8192,
    xrcds: 1024,
    srqs: 4096,
    mappings: 49_152,
    cqs: 2048,
    qps: 16_384,
    pages: 1 << 19,
};
/// An answer fits in the socket, unless the client sends calls and does not read.
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);

/// Serves the client until it hangs up or is evicted, and destroys what it leaves.
pub(super) fn run(source: CardSource, memory: Option<File>, calls: UnixStream, notices: UnixStream) -> Option<Lease> {
    let (calls, notices) = (Arc::new(calls), Notices::new(notices).ok()?);
    calls.set_write_timeout(Some(WRITE_TIMEOUT)).ok()?;
    let answer = |give: &mut dyn FnMut(Outcome)| {
        let mut out = FrameWriter::default();
        give(Outcome { out: &mut out, events: &|| notices.count() });
        out.write_to(&*calls).unwrap_or(false)
    };
    let refuse =
        |error: &::control::Error| answer(&mut |outcome| outcome.is(Err::<(), _>(error.clone()), Descriptors::new()));
    let lease = source().inspect_err(|error| _ = refuse(error)).ok()?;
    let serve = || {
        let tenancy = lease.card.admit(notices.clone(), calls.clone())?;
        let context = lease.card.device.serve(QUOTAS, notices.clone(), memory)?;
        let mut container = container_of(&*context)?;
        let mut is_served = answer(&mut |outcome| outcome.is(Ok(()), std::mem::take(&mut container)));
        while is_served {
            let mut call = read_one_frame(&*calls).ok().and_then(|(body, _)| decode::<Call>(&body));
            is_served =
                call.is_some() && answer(&mut |outcome| _ = call.take().map(|call| call.carry_out(&*context, outcome)));
        }
        drop(context);
        notices.close();
        drop(tenancy);
        Ok(())
    };
    serve().unwrap_or_else(|error| _ = refuse(&error));
    Some(lease)
}

fn container_of(context: &dyn ServedContext) -> ::control::Result<Descriptors> {
    let copies = context.container().into_iter().map(|container| container.try_clone_to_owned());
    copies.collect::<Result<_, _>>().map_err(|error| ErrorKind::Exhausted.because(error.to_string()))
}
