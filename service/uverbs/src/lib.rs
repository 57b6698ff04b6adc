//! What the kernel's `/dev/infiniband/uverbsN` and `/sys/class/infiniband` do for libibverbs, on a context of ours.
//!
//! The stock provider builds its rings in the program's memory and rings the doorbells itself. It sends only its control
//! path here, as the commands of the `write` interface. Their rules and errno values are those of Linux's
//! drivers/infiniband/core/uverbs_cmd.c, and of its hw/mlx4 and hw/mlx5. [`ucma`] does the same for librdmacm.
#![cfg(target_os = "linux")]

pub mod abi;
mod command;
mod cq;
mod device;
mod error;
mod events;
mod file;
mod last_completions;
mod memory;
mod objects;
mod pipe;
mod program;
mod qp;
mod qp_attr;
mod srq;
pub mod sysfs;
pub mod ucma;
mod xrc;

pub use command::LONGEST_COMMAND;
pub use error::{Error, Result};
pub use events::Events;
pub use file::CommandFile;
pub use program::{Card, ProgramMemory};
