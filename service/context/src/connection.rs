//! The two sockets of a context, and its end.
//!
//! However a context ends, the client first lets go of the doorbells, and then makes sure that the card has let go of
//! its memory. Only then is anybody told.

use std::any::Any;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use control::{Error, ErrorKind, Event, EventSink, QpAttrMask, QpState, Result};
use protocol::{Coded, Descriptors, FrameWriter, decode, read_one_frame};
use serde::de::DeserializeOwned;

use crate::memory::Pins;
use crate::{Answer, Call, Notice, Revocation};

/// Longer than a firmware command may take, which is 60 s.
const TIMEOUT: Duration = Duration::from_secs(90);

pub struct Connection {
    calls: UnixStream,
    /// Held for the whole of a call.
    unsent: Mutex<FrameWriter>,
    notices: UnixStream,
    state: Mutex<State>,
    changed: Condvar,
    pub pins: Pins,
    /// A child that is forked shares the sockets, and must leave them alone.
    process: u32,
}

#[derive(Default)]
struct State {
    delivered: u64,
    doorbells: Vec<Revocation>,
    is_revoked: bool,
    /// The client has asked for the end, so that is no failure.
    is_closing: bool,
    is_over: bool,
    /// Memory that the card would not let go of.
    kept: Vec<Box<dyn Any + Send>>,
}

fn ended() -> Error {
    ErrorKind::Fatal.because("the card has failed, or the service has ended; see its log, and open the device again")
}

impl Connection {
    /// Waits until the service has opened the context.
    pub fn open(calls: UnixStream, notices: UnixStream) -> Result<Self> {
        let prepare = || {
            calls.set_read_timeout(Some(TIMEOUT))?;
            calls.set_write_timeout(Some(TIMEOUT))?;
            read_one_frame(&calls)
        };
        let (body, mut descriptors) = prepare().map_err(|_| ended())?;
        decode::<Answer<()>>(&body).ok_or_else(ended)?.result?;
        let (unsent, state, changed) = Default::default();
        Ok(Self {
            calls,
            unsent,
            notices,
            state,
            changed,
            pins: Pins::new(descriptors.pop()),
            process: std::process::id(),
        })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns whether `is_ready` came true in time.
    fn wait_until(&self, is_ready: impl Fn(&State) -> bool) -> bool {
        self.changed
            .wait_timeout_while(self.state(), TIMEOUT, |state| !is_ready(state))
            .is_ok_and(|(_, time)| !time.timed_out())
    }

    pub fn is_inherited(&self) -> bool {
        std::process::id() != self.process
    }

    pub fn call_for_descriptors<T: DeserializeOwned>(&self, call: Call) -> Result<(T, Descriptors)> {
        if self.is_inherited() {
            return Err(ErrorKind::Invalid.because("a child process cannot use its parent's device; open it again"));
        }
        let mut unsent = self.unsent.lock().unwrap_or_else(PoisonError::into_inner);
        unsent.push(&Coded(call));
        let frame = unsent.write_to(&self.calls).unwrap_or(false).then(|| read_one_frame(&self.calls));
        *unsent = FrameWriter::default();
        let answer = match frame {
            Some(Ok((body, descriptors))) => decode::<Answer<T>>(&body).map(|answer| (answer, descriptors)),
            _ => None,
        };
        let Some((Answer { events, result }, descriptors)) = answer else {
            self.abandon();
            return Err(ended());
        };
        drop(unsent);
        self.wait_until(|state| state.delivered >= events || state.is_over);
        Ok((result?, descriptors))
    }

    pub fn call<T: DeserializeOwned>(&self, call: Call) -> Result<T> {
        self.call_for_descriptors(call).map(|(result, _)| result)
    }

    /// For a call that destroys something. The end of the context has done that too.
    pub fn undo(&self, call: Call) -> Result<()> {
        self.call(call)
            .or_else(|error| if error.kind == ErrorKind::Fatal && self.state().is_over { Ok(()) } else { Err(error) })
    }

    pub fn undo_if_reset(&self, call: Call) -> Result<()> {
        match call {
            Call::ModifyQp(_, attr, mask) if mask.contains(QpAttrMask::STATE) && attr.state == QpState::Reset => {
                self.undo(call)
            }
            _ => self.call(call),
        }
    }

    /// Calls `lend` to map a page of doorbells, unless the context is ending.
    pub fn lend_doorbells<T>(&self, lend: impl FnOnce() -> Result<(T, Revocation)>) -> Result<T> {
        let mut state = self.state();
        let (lent, revocation) = if state.is_revoked { Err(ended()) } else { lend() }?;
        state.doorbells.push(revocation);
        Ok(lent)
    }

    pub fn keep_until_the_end(&self, memory: Box<dyn Any + Send>) {
        self.state().kept.push(memory);
    }

    /// Has the service destroy the context, and waits for that.
    pub fn close(&self) {
        self.state().is_closing = true;
        self.let_go();
        if !self.wait_until(|state| state.is_over) {
            self.abandon();
        }
    }

    /// For a service that is gone or silent.
    fn abandon(&self) {
        // If the service has begun to close the context, that is worth a moment: it unpins faster and more surely.
        let wait = self.changed.wait_timeout_while(self.state(), Duration::from_secs(2), |state| !state.is_over);
        drop(wait);
        let _ = self.notices.shutdown(Shutdown::Both);
        self.wait_until(|state| state.is_over);
    }

    /// The service takes the end of our calls to mean that we neither ring nor pin any more.
    fn let_go(&self) {
        let mut state = self.state();
        state.is_revoked = true;
        state.doorbells.drain(..).for_each(|revoke| revoke());
        drop(state);
        self.pins.stop();
        let _ = self.calls.shutdown(Shutdown::Write);
    }

    /// Hands out events until the context ends. It has a thread to itself.
    pub fn watch(&self, sink: Arc<dyn EventSink>) {
        let next = || read_one_frame(&self.notices).ok().and_then(|(body, _)| decode::<Notice>(&body));
        let mut notice = next();
        while let Some(Notice::Event(event)) = notice.filter(|notice| *notice != Notice::Event(Event::DeviceFatal)) {
            sink.deliver(event);
            self.state().delivered += 1;
            self.changed.notify_all();
            notice = next();
        }
        self.let_go();
        let _ = self.notices.set_read_timeout(Some(TIMEOUT));
        while let Some(Notice::Event(_)) = notice {
            notice = next();
        }
        self.pins.end(notice == Some(Notice::Closed));
        let _ = self.calls.shutdown(Shutdown::Both);
        if !self.state().is_closing {
            sink.deliver(Event::DeviceFatal);
        }
        self.state().is_over = true;
        self.changed.notify_all();
    }
}
