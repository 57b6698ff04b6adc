//! What a command needs of the process that sends it.

use control::Control;
use hw::UserPages;

use crate::Result;

/// The program's context.
pub trait Card: Send + Sync {
    fn control(&self) -> &dyn Control;

    /// Pins pages of the program, and returns the device address of the first.
    fn map(&self, pages: &UserPages) -> control::Result<u64>;

    fn unmap(&self, address: u64) -> control::Result<()>;

    /// Puts a page of doorbells wherever the provider has mapped the command file.
    fn install_doorbells(&self, uar: u32) -> control::Result<()>;
}

/// The program's memory, at addresses that its commands have given.
pub trait ProgramMemory: Send + Sync {
    /// Fails with EFAULT, as do the others, where the program itself could not do it.
    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()>;

    fn write(&self, address: u64, bytes: &[u8]) -> Result<()>;
}
