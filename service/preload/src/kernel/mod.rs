//! What libibverbs and librdmacm expect of the kernel: its files in sysfs, and its devices.

mod cm_device;
mod descriptors;
mod hooks;
mod interfaces;
mod paths;
mod process;
mod program_memory;
mod verbs_device;

pub use hooks::open_path;
