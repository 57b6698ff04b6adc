//! The function as a taker of commands: resetting it, running commands, undoing them, and giving it up.

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard};

use hw::{Dma, PAGE_SIZE, PciDevice, RegisterPage, Registers};
use mad::Layout;

use super::command::{Command, HEADER_SIZE};
use super::health::{self, Health, QUEUE_ADDRESS_HIGH, QUEUE_ADDRESS_LOW};
use super::layouts::{Descriptor, PageCount, Reply};
use super::opcodes::{ACCESS_REG, ALLOC_UAR, DEALLOC_UAR, DESTROY_EQ, DISABLE_HCA, NOP, QUERY_PAGES};
use super::pages::Pages;
use super::slot::Slot;
use crate::common::function::Function;
use crate::common::lock;
use crate::common::opcode::Opcode;
use crate::{Error, Result, Trace};

/// One slot for each channel, and the last for pages. The doorbell has a bit for each.
const LOG_SLOTS: std::ops::RangeInclusive<u32> = 2..=5;
const READ_REGISTER: u8 = 1;

/// What both channels share of firmware's pages.
struct Lender {
    pages: Mutex<Pages>,
    /// A client's command is running. Its thread serves the page requests meanwhile, so that MADs need not wait for them.
    is_attended: AtomicBool,
    /// The MAD path has gone to sleep without arming the queue of page requests, so the client's thread must.
    must_arm: AtomicBool,
}

/// A channel to firmware. The first owns the function: however it is dropped, that is stopped first and its memory
/// freed afterwards.
pub struct Firmware {
    slot: Slot,
    second_descriptor: Dma,
    lender: Arc<Lender>,
    /// The commands that take down what this channel has made, last one first.
    pub undo: Vec<Command>,
    health: Health,
    owned: bool,
}

impl Deref for Firmware {
    type Target = Function;
    fn deref(&self) -> &Function {
        &self.slot.function
    }
}

impl Lender {
    /// `None` if the other channel is serving the requests.
    fn pages(&self, is_first_channel: bool) -> Option<MutexGuard<'_, Pages>> {
        (is_first_channel || !self.is_attended.load(SeqCst)).then(|| self.pages.try_lock().ok())?
    }

    fn serve(&self, is_first_channel: bool) -> Result<()> {
        self.pages(is_first_channel).map_or(Ok(()), |mut pages| pages.serve_requests())
    }
}

/// Makes firmware forget the function's objects and pages, whoever gave it them. No other function is disturbed.
pub fn reset(device: &mut dyn PciDevice) -> Result<()> {
    device.set_bus_master(false)?;
    Ok(device.reset()?)
}

impl Firmware {
    /// Resets the function and gives it a command queue (core/cmd.c `mlx5_cmd_enable`).
    pub fn take(mut device: Box<dyn PciDevice>, trace: Option<Trace>) -> Result<Self> {
        reset(&mut *device)?;
        let registers: Arc<dyn Registers> = device.map_bar(0)?.into();
        health::await_firmware(&*device, &*registers)?;
        let shape = registers.read_be32(QUEUE_ADDRESS_LOW);
        let (log_slots, log_stride) = (shape >> 4 & 0xf, shape & 0xf);
        let (slots, stride) = (1usize << log_slots, 1usize << log_stride);
        if !LOG_SLOTS.contains(&log_slots) || stride < Descriptor::SIZE || slots * stride > PAGE_SIZE {
            return Err(Error::Unsupported(format!(
                "firmware reports a command queue of {slots} entries of {stride} bytes, which the driver cannot use"
            )));
        }
        let function = Arc::new(Function::new(device, trace));
        let queue = function.pages(PAGE_SIZE)?;
        let descriptor = |index| queue.part(index * stride, Descriptor::SIZE);
        let slot = |index| Slot::new(&function, &registers, descriptor(index), index);
        let pages = Mutex::new(Pages::new(slot(slots - 1))?);
        let lender = Arc::new(Lender { pages, is_attended: false.into(), must_arm: false.into() });
        let (undo, health) = Default::default();
        let firmware = Self { slot: slot(0), second_descriptor: descriptor(1), lender, undo, health, owned: true };
        firmware.device().set_bus_master(true)?;
        registers.write_be32(QUEUE_ADDRESS_HIGH, (queue.address() >> 32) as u32);
        registers.write_be32(QUEUE_ADDRESS_LOW, queue.address() as u32);
        health::await_firmware(&**firmware.device(), &*registers)?;
        Ok(firmware)
    }

    /// Its mailboxes are made now: pinning memory can wait for a client that pins much.
    pub fn second_channel(&self) -> Result<Self> {
        let (second_descriptor, (undo, health)) = (self.second_descriptor.clone(), Default::default());
        let mut slot = Slot::new(&self.slot.function, self.registers(), second_descriptor.clone(), 1);
        slot.reserve(PAGE_SIZE)?;
        Ok(Self { slot, second_descriptor, lender: self.lender.clone(), undo, health, owned: false })
    }

    pub fn shared_function(&self) -> Arc<Function> {
        self.slot.function.clone()
    }

    pub fn registers(&self) -> &Arc<dyn Registers> {
        &self.slot.registers
    }

    pub fn alloc_uar(&mut self) -> Result<u32> {
        self.create(&Command::new(ALLOC_UAR), DEALLOC_UAR)
    }

    pub fn map_uar(&self, uar: u32) -> Result<RegisterPage> {
        let outside = || Error::Unsupported("firmware reports a page of doorbells outside its registers".into());
        RegisterPage::new(self.registers(), uar).ok_or_else(outside)
    }

    pub fn run(&mut self, command: &Command) -> Result<()> {
        self.exchange(command, HEADER_SIZE).map(drop)
    }

    pub fn query<L: Layout>(&mut self, command: &Command) -> Result<L> {
        Ok(L::from_bytes(&self.exchange(command, L::SIZE)?))
    }

    /// Makes an object and returns its number, by which `destroy` will take it down.
    pub fn create(&mut self, command: &Command, destroy: Opcode) -> Result<u32> {
        let number = self.query::<Reply>(command)?.number();
        self.on_release(Command::new(destroy).on(number));
        Ok(number)
    }

    pub fn read_register<L: Layout>(&mut self, register: u16, selection: &L) -> Result<L> {
        let command = write_register(register, selection).op_mod(READ_REGISTER);
        Ok(L::from_bytes(&self.exchange(&command, command.input.len())?[HEADER_SIZE..]))
    }

    /// Notes the command that undoes the one that has just succeeded.
    pub fn on_release(&mut self, command: Command) {
        self.undo.push(command);
    }

    /// After an error, `undo` has the commands that are left.
    pub fn run_last_first(&mut self, undo: &mut Vec<Command>) -> Result<()> {
        while let Some(command) = undo.last() {
            self.run(command)?;
            undo.pop();
        }
        Ok(())
    }

    /// Firmware may ask for pages in the middle of a command, and wait for them.
    pub fn exchange(&mut self, command: &Command, output_size: usize) -> Result<Vec<u8>> {
        let Self { slot, lender, owned: is_first, .. } = self;
        let attend = |is_attended| _ = is_first.then(|| lender.is_attended.store(is_attended, SeqCst));
        attend(true);
        let output = slot.exchange(command, output_size, || lender.serve(*is_first));
        attend(false);
        if *is_first && lender.must_arm.swap(false, SeqCst) {
            // A request that is waiting already raises the interrupt at once.
            lock(&lender.pages).arm();
        }
        output
    }

    pub fn lent_pages(&self) -> MutexGuard<'_, Pages> {
        lock(&self.lender.pages)
    }

    /// `mlx5_satisfy_startup_pages`. A virtual function asks for none: its physical function's driver gives them.
    pub fn give_startup_pages(&mut self, stage: u8) -> Result<()> {
        let wanted: PageCount = self.query(&Command::new(QUERY_PAGES).op_mod(stage))?;
        match usize::try_from(wanted.pages().cast_signed()) {
            Ok(count @ 1..) => self.lent_pages().give(wanted.function(), count),
            _ => Ok(()),
        }
    }

    pub fn serve_page_requests(&self) -> Result<()> {
        self.lender.serve(self.owned)
    }

    /// Asks for an interrupt at the next request for pages, and says whether none is waiting for this channel.
    pub fn arm_page_requests(&self) -> bool {
        self.lender.must_arm.store(true, SeqCst);
        self.lender.pages(self.owned).is_none_or(|pages| {
            self.lender.must_arm.store(false, SeqCst);
            pages.arm()
        })
    }

    /// Linux only logs a worry. So do we, if firmware still runs a command.
    pub fn check_health(&mut self) -> Result<()> {
        self.slot.check_sensors()?;
        let Some(worry) = self.health.worry(&*self.slot.registers) else { return Ok(()) };
        tracing::error!("{}: {worry}", self.name());
        self.run(&Command::new(NOP)).map_err(|error| self.fail(error.to_string()))
    }

    /// Undoes everything in order. Firmware that has failed, or fails now, is reset instead.
    pub fn shut_down(&mut self) -> Result<()> {
        if !std::mem::take(&mut self.owned) {
            return Ok(());
        }
        let healthy = self.slot.check_sensors().is_ok();
        let undo = std::mem::take(&mut self.undo);
        let undone = if healthy { undo.iter().rev().try_for_each(|command| self.run_undoing(command)) } else { Ok(()) };
        let quiet = self.device().disable_interrupts();
        let was_reset = if healthy && undone.is_ok() { Ok(()) } else { reset(&mut **self.device()) };
        self.stop()?;
        quiet?;
        was_reset.and(undone)
    }

    /// core/main.c `mlx5_function_disable`.
    fn run_undoing(&mut self, command: &Command) -> Result<()> {
        match command.opcode {
            DESTROY_EQ => self.lent_pages().requests = None,
            DISABLE_HCA => self.lent_pages().reclaim_all()?,
            _ => {}
        }
        self.run(command)
    }
}

pub fn write_register(register: u16, value: &impl Layout) -> Command {
    Command::new(ACCESS_REG).on(register).followed_by(value.as_bytes().iter().copied())
}

impl Drop for Firmware {
    fn drop(&mut self) {
        if let Err(error) = self.shut_down() {
            tracing::warn!("{}: while unloading: {error}", self.name());
        }
    }
}
