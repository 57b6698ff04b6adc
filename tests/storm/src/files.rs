//! A manager's configuration files, and the damage that they come to.

use std::fs;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use sm::{Config, Policy};

pub const STORAGE: u16 = 0x8010;
const PARTITIONS: &str = "Default=0x7fff, ipoib : ALL=full;\nStorage=0x0010 : ALL_CAS=full;\n";

pub struct Files {
    config: PathBuf,
    partitions: PathBuf,
}

impl Files {
    pub fn new(folder: &Path, settings: &str) -> Self {
        let files = Self { config: folder.join("opensm.conf"), partitions: folder.join("partitions.conf") };
        fs::create_dir_all(folder).unwrap();
        fs::write(&files.partitions, PARTITIONS).unwrap();
        fs::write(&files.config, format!("partition_config_file {}\n{settings}", files.partitions.display())).unwrap();
        files
    }

    pub fn load(&self) -> Result<Policy, sm::config::Error> {
        Policy::load(Config::read(&self.config)?.0)
    }

    /// What a reload makes of the files while one of them is damaged, or saved in another way.
    pub fn load_damaged(&self, random: &mut Rng) -> Result<Policy, sm::config::Error> {
        let in_force = self.load()?;
        let file = if random.bool() { &self.config } else { &self.partitions };
        let text = fs::read_to_string(file).unwrap();
        // A cut after a whole line is an edit.
        let within_a_line = |&at: &usize| !text[..at].ends_with(['\n', ';']) && !text[at..].starts_with('\n');
        let damaged = match random.u8(..8) {
            0 => None,
            1 => Some(String::new()),
            2 => Some(text.lines().map(|line| format!("# {line}\n")).collect()),
            3 => Some("\0".repeat(text.len())),
            4 | 5 => Some(text[..random.choice(Vec::from_iter((1..text.len()).filter(within_a_line))).unwrap()].into()),
            6 => Some(format!("# saved elsewhere\r{}\n", text.replace('\n', "\r"))),
            _ => Some(format!("\u{feff}{}", text.replace('\n', "\r\n"))),
        };
        tracing::info!("reloading with {file:?} as {damaged:?}");
        damaged.map_or_else(|| fs::remove_file(file), |damaged| fs::write(file, damaged)).unwrap();
        let next = self.load().and_then(|next| in_force.check_reload(&next).map(|()| next));
        fs::write(file, text).unwrap();
        next
    }
}
