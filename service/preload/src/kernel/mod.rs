//! What libibverbs expects of the kernel: its files in sysfs, and its devices.

mod descriptors;
mod hooks;
mod paths;
mod process;
mod program_memory;
mod verbs_device;

pub use hooks::open_path;
