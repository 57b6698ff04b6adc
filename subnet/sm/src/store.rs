//! State that outlives the process: `guid2lid` and `guid2mkey`, in OpenSM's format
//! (osm_db_files.c, `dump_tbl_entry`; osm_db_pack.c, `pack_lids` and `pack_mkey`).

mod routing_settings;
mod sa_dump;

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub(crate) use fabric::store::replace;
pub(crate) use sa_dump::SaDump;

use crate::config::{Config, number};
use crate::drains::{Drain, MOST_DRAINS};
use crate::lids::{self, Guid2Lid};

const LIDS: &str = "guid2lid";
const KEYS: &str = "guid2mkey";
const DRAINS: &str = "drains";
/// Thirty times what a full LID space needs.
const LARGEST_FILE: u64 = 64 << 20;

/// What the manager remembers about ports, by port GUID.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct PortDb {
    pub lids: Guid2Lid,
    /// The M_Key of each port that has one.
    pub m_keys: BTreeMap<u64, u64>,
    /// As [`routing::Options::settings`] gave them when the switches last got their tables.
    pub routing: Option<String>,
    pub drains: Vec<Drain>,
}

impl PortDb {
    /// The M_Keys to try on a port, the likeliest first.
    pub fn m_keys_to_try(&self, config: &Config) -> Vec<u64> {
        // Each further key lengthens the wait for a node that is really dead.
        const MOST_KEYS: usize = 8;
        let mut m_keys = vec![config.m_key];
        for key in self.m_keys.values().filter(|_| config.m_key_lookup) {
            if m_keys.len() < MOST_KEYS && !m_keys.contains(key) {
                m_keys.push(*key);
            }
        }
        // A key of 0 may get an answer too, but only the right one shows a hidden key and ends a lease.
        if config.keeps_m_keys() {
            m_keys.rotate_left(1);
        }
        m_keys
    }
}

/// The cache folder, and what its files hold.
pub(crate) struct Store {
    folder: PathBuf,
    lids: Contents<Guid2Lid>,
    m_keys: Contents<BTreeMap<u64, u64>>,
    drains: Contents<Vec<Drain>>,
    routing: Option<String>,
}

/// What is in a file.
enum Contents<T> {
    Entries(T),
    /// It is to be replaced at the next chance.
    Damage,
    /// It could not be read. It may be sound, so it is never replaced.
    Unknown,
}

impl<T: PartialEq> Contents<T> {
    fn is_outdated_by(&self, new: &T) -> bool {
        match self {
            Self::Entries(old) => old != new,
            Self::Damage => true,
            Self::Unknown => false,
        }
    }
}

impl Store {
    /// Reads the folder's files. A damaged one is reported and kept aside; its sound lines count.
    pub fn open(folder: &Path) -> (Self, PortDb) {
        // OpenSM leaves this file for all to read, and it is rewritten only when a key changes.
        if let Ok(file) = fs::File::open(folder.join(KEYS))
            && let Err(error) = fabric::store::keep_private(file)
        {
            tracing::warn!("{}: {error}", folder.join(KEYS).display());
        }
        Self::read(folder, set_aside)
    }

    /// The same, without any change to the folder.
    pub fn peek(folder: &Path) -> PortDb {
        Self::read(folder, |_, cause| tracing::warn!("{cause}; the file's sound lines are used")).1
    }

    fn read(folder: &Path, on_damage: OnDamage) -> (Self, PortDb) {
        let mut taken = vec![false; usize::from(lids::TOP) + 1];
        let (lids, held_lids) = read_numbers(&folder.join(LIDS), on_damage, |values| {
            let &[first, last] = values else { return Err("expected a GUID and two LIDs") };
            if first == 0 || first > last || last > lids::TOP.into() {
                return Err("not a range of unicast LIDs");
            }
            let range = &mut taken[first as usize..=last as usize];
            if range.contains(&true) {
                return Err("these LIDs belong to an earlier line");
            }
            range.fill(true);
            Ok((first as u16, last as u16))
        });
        let (mut m_keys, held_keys) = read_numbers(&folder.join(KEYS), on_damage, |values| match *values {
            [key] => Ok(key),
            _ => Err("expected a GUID and a key"),
        });
        m_keys.retain(|_, key| *key != 0);
        let held_keys =
            if let Contents::Entries(_) = held_keys { Contents::Entries(m_keys.clone()) } else { held_keys };
        let routing = routing_settings::read(folder);
        let (drains, held_drains) =
            read(&folder.join(DRAINS), on_damage, |drains: &mut Vec<Drain>, line| match Drain::from_line(line) {
                Some(_) if drains.len() == MOST_DRAINS => Err("too many drains"),
                Some(drain) => {
                    drains.push(drain);
                    Ok(())
                }
                None => Err("expected a switch's GUID, or GUID[PORT]"),
            });
        let store = Self {
            folder: folder.into(),
            lids: held_lids,
            m_keys: held_keys,
            drains: held_drains,
            routing: routing.clone(),
        };
        (store, PortDb { lids, m_keys, routing, drains })
    }

    /// Reads the files again; another host's manager may have shared its own. `None` if the LIDs cannot be read.
    pub fn reread(&mut self) -> Option<PortDb> {
        let (store, mut port_db) = Self::open(&self.folder);
        if let Contents::Unknown = store.lids {
            return None;
        }
        self.lids = store.lids;
        match (store.m_keys, &self.m_keys) {
            (Contents::Unknown, Contents::Entries(known)) => port_db.m_keys.clone_from(known),
            (held, _) => self.m_keys = held,
        }
        Some(port_db)
    }

    /// Writes the files whose contents have changed. A failure is logged, the earlier file stays,
    /// and the next call tries again.
    pub fn save(&mut self, port_db: PortDb) {
        if self.lids.is_outdated_by(&port_db.lids) {
            let lines = port_db.lids.iter().map(|(g, (a, b))| format!("{g:#018x} {a:#06x} {b:#06x}"));
            if self.write(LIDS, 0o644, lines) {
                self.lids = Contents::Entries(port_db.lids);
            }
        }
        if self.m_keys.is_outdated_by(&port_db.m_keys) {
            let lines = port_db.m_keys.iter().map(|(guid, key)| format!("{guid:#018x} {key:#018x}"));
            if self.write(KEYS, 0o600, lines) {
                self.m_keys = Contents::Entries(port_db.m_keys);
            }
        }
        if self.drains.is_outdated_by(&port_db.drains)
            && self.write(DRAINS, 0o644, port_db.drains.iter().map(Drain::to_line))
        {
            self.drains = Contents::Entries(port_db.drains);
        }
        if let Some(settings) = port_db.routing.filter(|settings| self.routing.as_ref() != Some(settings))
            && self.write(routing_settings::FILE, 0o644, settings.lines().map(String::from))
        {
            self.routing = Some(settings);
        }
    }

    /// Says so if these are not in the file.
    pub fn check_drains(&self, drains: &[Drain]) -> Result<(), String> {
        match &self.drains {
            Contents::Entries(stored)
                if stored.iter().map(|it| it.place.key()).eq(drains.iter().map(|it| it.place.key())) =>
            {
                Ok(())
            }
            _ => Err(format!(
                "it is in effect, but a restart would undo it: {} cannot be written",
                self.folder.join(DRAINS).display()
            )),
        }
    }

    fn write(&self, name: &str, mode: u32, mut lines: impl Iterator<Item = String>) -> bool {
        let path = self.folder.join(name);
        let written = fabric::store::make_folder(&self.folder)
            .and_then(|()| replace(&path, mode, true, |out| lines.try_for_each(|line| write!(out, "{line}\n\n"))));
        if let Err(error) = &written {
            let path = path.display();
            tracing::warn!("cannot write {path}: {error}; OSM_CACHE_DIR names another folder");
        }
        written.is_ok()
    }
}

/// Is told of a damaged file, and of what is wrong with it.
type OnDamage = fn(&Path, &str);

/// The sound entries of a file whose lines are a GUID and some numbers.
fn read_numbers<T: Clone>(
    path: &Path,
    on_damage: OnDamage,
    mut entry: impl FnMut(&[u64]) -> Result<T, &'static str>,
) -> (BTreeMap<u64, T>, Contents<BTreeMap<u64, T>>) {
    read(path, on_damage, |entries: &mut BTreeMap<u64, T>, line| {
        let words = line.split('#').next().unwrap_or_default().split_whitespace();
        match words.map(number).collect::<Option<Vec<_>>>().as_deref() {
            Some([guid, ..]) if entries.contains_key(guid) => Err("the GUID has an earlier line"),
            Some([guid, values @ ..]) => entry(values).map(|value| _ = entries.insert(*guid, value)),
            _ => Err("expected only numbers"),
        }
    })
}

/// What `add` makes of a file's lines, but for the blank ones and the comments.
fn read<T: Clone + Default>(
    path: &Path,
    on_damage: OnDamage,
    mut add: impl FnMut(&mut T, &str) -> Result<(), &'static str>,
) -> (T, Contents<T>) {
    let (mut entries, mut bytes) = (T::default(), Vec::new());
    match fs::File::open(path).and_then(|file| file.take(LARGEST_FILE).read_to_end(&mut bytes)) {
        Err(error) if !matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            let path = path.display();
            tracing::warn!("cannot read {path}: {error}; it is not used, and is left as it is");
            return (entries, Contents::Unknown);
        }
        _ => {}
    }
    let text = fabric::text::decode(&bytes);
    // A loss of power can leave zeros in place of lines, and `lines` takes those for padding.
    let mut damage = text.split_once('\0').map(|(before, _)| (fabric::text::lines(before).count(), "zero bytes"));
    for (line_number, line) in fabric::text::lines(&text).filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
    {
        damage = damage.or(add(&mut entries, line).err().map(|cause| (line_number, cause)));
    }
    let Some((line, cause)) = damage else { return (entries.clone(), Contents::Entries(entries)) };
    on_damage(path, &format!("{}:{line}: {cause}", path.display()));
    (entries, Contents::Damage)
}

/// The file also stays where it is, in case the disk has no room for its successor.
fn set_aside(path: &Path, cause: &str) {
    let name = |n| if n == 0 { "damaged".into() } else { format!("damaged.{n}") };
    let mut names = (0..).map(|n: u32| path.with_added_extension(name(n)));
    let inode = |path: &Path| fs::symlink_metadata(path).map(|metadata| metadata.ino()).ok();
    let Some(aside) = names.find(|name| inode(name).is_none_or(|theirs| Some(theirs) == inode(path))) else { return };
    let link = || fs::hard_link(path, &aside).or_else(|_| fs::copy(path, &aside).map(drop));
    match if inode(&aside).is_some() { Ok(()) } else { link() } {
        Ok(()) => {
            tracing::warn!("{cause}; the damaged file is kept as {}, and its sound lines are used", aside.display())
        }
        Err(error) => tracing::warn!("{cause}; the damaged file cannot be kept aside: {error}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_have_opensms_format_and_read_back() {
        let folder = tempfile::tempdir().unwrap();
        let port_db = PortDb {
            lids: [(0x2c9, (4, 7))].into(),
            m_keys: [(0x2c9, 0xabc)].into(),
            routing: Some("routing_engine updn\nroot 0x00000000000002c9\n".into()),
            drains: Vec::from_iter(Drain::from_line(r#"0x2c9[3] "leaf" 0x2ca[1] "spine""#)),
        };
        Store::open(folder.path()).0.save(port_db.clone());
        let text = |name| fs::read_to_string(folder.path().join(name)).unwrap();
        assert_eq!(text(LIDS), "0x00000000000002c9 0x0004 0x0007\n\n");
        assert_eq!(text(KEYS), "0x00000000000002c9 0x0000000000000abc\n\n");
        assert_eq!(Store::open(folder.path()).1, port_db);
    }

    #[test]
    fn a_damaged_file_is_kept_and_its_sound_lines_are_used() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(LIDS);
        let cases = ["0x2 0x4", "0x2 1 1", "0x1 2 2", "0x2 9 8", "0x2 0xc000 0xc000", "\0\0", &"\0".repeat(4096)];
        for (round, damage) in cases.iter().enumerate() {
            let text = format!("0x1 0x0001 0x0001\r\n\r\n{damage}\n");
            fs::write(&path, &text).unwrap();
            let (mut store, port_db) = Store::open(folder.path());
            assert_eq!(port_db.lids, [(1, (1, 1))].into());
            let aside = if round == 0 { "damaged".into() } else { format!("damaged.{round}") };
            assert_eq!(fs::read_to_string(path.with_added_extension(aside)).unwrap(), text);
            assert_eq!(Store::open(folder.path()).1, port_db, "as if the disk had had no room for a new file");
            store.save(port_db);
            assert_eq!(fs::read_to_string(&path).unwrap(), "0x0000000000000001 0x0001 0x0001\n\n");
        }
    }

    #[test]
    fn a_file_that_cannot_be_read_is_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(LIDS);
        std::os::unix::fs::symlink(LIDS, &path).unwrap();
        let mut store = Store::open(folder.path()).0;
        fs::remove_file(&path).and_then(|()| fs::write(&path, "0x1 7 7")).unwrap();
        store.save(PortDb { lids: [(2, (1, 1))].into(), ..PortDb::default() });
        assert_eq!(Store::open(folder.path()).1.lids, [(1, (7, 7))].into());
    }
}
