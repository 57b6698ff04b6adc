//! Linux's kernel modules, through modprobe(8).

use std::path::{Path, PathBuf};

use super::{Result, run};

/// A service's PATH may lack /sbin, and not every system has the program there.
fn modprobe(root: &Path) -> PathBuf {
    let on_path = std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
        .map(|folder| root.join(folder.strip_prefix("/").unwrap_or(&folder)).join("modprobe"))
        .find(|program| program.is_file());
    on_path.unwrap_or_else(|| root.join("sbin/modprobe"))
}

pub fn is_loaded(root: &Path, module: &str) -> bool {
    root.join("sys/module").join(module).exists()
}

pub fn load(root: &Path, module: &str) -> Result<()> {
    run(&modprobe(root), &[module]).map(drop)
}

/// The files that [`load`] would insert, with their options. It fails if there is no such module.
pub fn plan(root: &Path, module: &str) -> Result<String> {
    run(&modprobe(root), &["-D", module])
}
