//! Folders and files of forwarding tables.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use fabric::{Topology, text};
use routing::{MOST_ENTRIES, TableDump, Tables, dump};

/// More than one for each switch.
const MOST_FILES: usize = 1 << 16;

/// Reads files, and folders of them. A folder that OpenSM or ibdiagnet dumped into stands for its dump of tables.
pub fn read_tables(paths: &[PathBuf]) -> anyhow::Result<TableDump> {
    let mut all = TableDump::default();
    let mut pending: Vec<_> = paths.iter().rev().cloned().collect();
    let (mut files, mut entries) = (0, 0);
    while let Some(path) = pending.pop() {
        files += 1;
        ensure!(files <= MOST_FILES, "tables may be in {MOST_FILES} files and folders; do links lead in a circle?");
        if path.join(dump::LFTS).is_file() {
            pending.push(path.join(dump::LFTS));
        } else if path.is_dir() {
            let entries = path.read_dir().and_then(Iterator::collect::<Result<Vec<_>, _>>);
            let mut entries = entries.with_context(|| format!("cannot list {}", path.display()))?;
            entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
            let is_fdbs = |entry: &std::fs::DirEntry| entry.path().extension().is_some_and(|ending| ending == "fdbs");
            if entries.iter().any(is_fdbs) {
                entries.retain(is_fdbs);
            }
            entries.sort_by_key(|entry| std::cmp::Reverse(entry.file_name()));
            pending.extend(entries.iter().map(|entry| entry.path()));
        } else {
            let content = text::read(&path, text::TABLES).with_context(|| format!("cannot read {}", path.display()))?;
            let dump = TableDump::parse(&path.to_string_lossy(), &content)?;
            entries += dump.entries();
            ensure!(entries <= MOST_ENTRIES, "{}: tables may have {MOST_ENTRIES} entries in all", path.display());
            all.merge(dump);
        }
    }
    Ok(all)
}

/// Writes all dumps under temporary names first, so that a failure leaves earlier dumps as they were.
pub fn write_dumps(folder: &Path, topology: &Topology, tables: &Tables) -> anyhow::Result<()> {
    type Writer<'a> = &'a dyn Fn(&mut dyn Write) -> std::io::Result<()>;
    let dumps: [(&str, Writer<'_>); 4] = [
        (dump::SUBNET_LIST, &|out| dump::subnet_list(topology, out)),
        (dump::FDBS, &|out| dump::fdbs(topology, tables, out)),
        (dump::LFTS, &|out| dump::lfts(topology, tables, out)),
        (dump::MULTICAST, &|out| dump::multicast(topology, &[], out)),
    ];
    let write_all = || -> std::io::Result<()> {
        fabric::store::make_folder(folder)?;
        let scratch = tempfile::tempdir_in(folder)?;
        for (name, write) in dumps {
            let mut file = BufWriter::new(File::create(scratch.path().join(name))?);
            write(&mut file)?;
            file.flush()?;
        }
        dumps.iter().try_for_each(|(name, _)| std::fs::rename(scratch.path().join(name), folder.join(name)))
    };
    write_all().with_context(|| format!("cannot write the dumps to {}", folder.display()))
}
