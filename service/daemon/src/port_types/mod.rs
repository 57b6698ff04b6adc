//! Whether ports are InfiniBand or Ethernet, under the kernel's driver or ours: now, in the config file, and in flash.

mod apply;
mod competing;
mod flash_write;
mod inventory;
mod outcome;
mod plan;
mod release;
mod set;
mod status;

pub use self::apply::apply;
pub use self::flash_write::FlashWrite;
pub use self::inventory::{Inventory, Options};
pub use self::outcome::Outcome;
pub use self::plan::{Mismatch, how_to_reset, mismatch};
pub(crate) use self::plan::{configured, set_kernel_types};
pub use self::release::release;
pub use self::set::{SetOptions, TypeChange};
pub use self::status::{CardStatus, PortTypeStatus, status};
