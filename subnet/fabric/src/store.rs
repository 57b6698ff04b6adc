//! Writing files so that a crash or a full disk leaves the old one or the new one.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::Path;

/// Makes a folder and those above it, unless they exist.
pub fn make_folder(path: &Path) -> io::Result<()> {
    fs::create_dir_all(path).map_err(|error| match error.kind() {
        io::ErrorKind::AlreadyExists => io::Error::new(io::ErrorKind::NotADirectory, "it is not a folder"),
        _ => error,
    })
}

/// Replaces a file of ours in one step. A `durable` file also survives a loss of power.
pub fn replace(
    path: &Path,
    mode: u32,
    durable: bool,
    fill: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
) -> io::Result<()> {
    // One fixed name, so that what a killed process left does not pile up.
    let name = [".".as_ref(), path.file_name().unwrap_or_default(), ".qpzero".as_ref()];
    let temporary = path.with_file_name(OsString::from_iter(name));
    // A leftover may have a wider mode, or be a link to elsewhere.
    let _ = fs::remove_file(&temporary);
    let mut out = BufWriter::new(File::options().write(true).create_new(true).mode(mode).open(&temporary)?);
    let written = fill(&mut out)
        .and_then(|()| out.flush())
        .and_then(|()| if durable { out.get_ref().sync_all() } else { Ok(()) })
        .and_then(|()| fs::rename(&temporary, path));
    if written.is_err() {
        let _ = fs::remove_file(&temporary);
    }
    written?;
    match path.parent() {
        Some(folder) if durable => File::open(folder)?.sync_all(),
        _ => Ok(()),
    }
}

/// Replaces a file that the user has named, keeping its mode, its owner and symbolic links to it.
pub fn save(path: &Path, bytes: &[u8]) -> io::Result<()> {
    save_as(path, false, bytes)
}

/// As [`save`], for what may hold keys: only its owner may read the file afterwards.
pub fn save_private(path: &Path, bytes: &[u8]) -> io::Result<()> {
    save_as(path, true, bytes)
}

/// As [`File::create`], for a stream that may hold keys.
pub fn create_private(path: &Path) -> io::Result<File> {
    let file = File::options().write(true).create(true).truncate(false).mode(0o600).open(path)?;
    keep_private(&file)?;
    if file.metadata()?.is_file() {
        file.set_len(0)?;
    }
    Ok(file)
}

/// Removes the permissions of a file's group and of others. A device or a pipe stays as it is.
pub fn keep_private(file: impl AsFd) -> io::Result<()> {
    let file = File::from(file.as_fd().try_clone_to_owned()?);
    let metadata = file.metadata()?;
    if !metadata.is_file() || metadata.mode() & 0o077 == 0 {
        return Ok(());
    }
    file.set_permissions(PermissionsExt::from_mode(metadata.mode() & 0o700)).map_err(|error| {
        let cause = format!("it would hold keys, and its mode cannot be made 0600: {error}; name another file");
        io::Error::new(error.kind(), cause)
    })
}

fn save_as(path: &Path, is_private: bool, bytes: &[u8]) -> io::Result<()> {
    let mode = if is_private { 0o600 } else { 0o666 };
    // Opening it also refuses a read-only file, which renaming would not.
    let mut file = match File::options().write(true).open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            let target = fs::read_link(path).map_or(path.into(), |target| path.with_file_name(target));
            return replace(&std::path::absolute(target)?, mode, true, |out| out.write_all(bytes));
        }
        file => file?,
    };
    if is_private {
        keep_private(&file)?;
    }
    let old = file.metadata()?;
    if !old.is_file() {
        return file.write_all(bytes);
    }
    // With `/dev/stdout >> log` the file is our own output. Replacing it would lose the log, so write to the stream.
    for stream in [io::stdout().as_fd(), io::stderr().as_fd()] {
        if let Ok(mut stream) = stream.try_clone_to_owned().map(File::from)
            && stream.metadata().is_ok_and(|open| (open.dev(), open.ino()) == (old.dev(), old.ino()))
        {
            return stream.write_all(bytes);
        }
    }
    let replaced = fs::canonicalize(path).and_then(|path| {
        replace(&path, 0o600, true, |out| {
            fchown(out.get_ref(), Some(old.uid()), Some(old.gid()))?;
            out.get_ref().set_permissions(old.permissions())?;
            out.write_all(bytes)
        })
    });
    match replaced.as_ref().map_err(io::Error::kind) {
        // The file is ours to write but not to replace: another's, or mounted into a container.
        Err(io::ErrorKind::PermissionDenied | io::ErrorKind::ResourceBusy | io::ErrorKind::ReadOnlyFilesystem) => {
            overwrite(&file, old.len(), bytes)
        }
        _ => replaced,
    }
}

/// Writes the part beyond the old end first, so that a full disk fails before any old byte has changed.
fn overwrite(file: &File, old_length: u64, bytes: &[u8]) -> io::Result<()> {
    let (within, beyond) = bytes.split_at(old_length.min(bytes.len() as u64) as usize);
    if let Err(error) = file.write_all_at(beyond, old_length).and_then(|()| file.sync_all()) {
        return file.set_len(old_length).and(Err(error));
    }
    file.write_all_at(within, 0)?;
    file.set_len(bytes.len() as u64)?;
    file.sync_all()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_failed_write_leaves_the_earlier_file() {
        let folder = support::tempdir().unwrap();
        let path = folder.path().join("file");
        fs::write(&path, "old").unwrap();
        replace(&path, 0o644, true, |_| Err(io::ErrorKind::StorageFull.into())).unwrap_err();
        assert_eq!(fs::read_to_string(&path).unwrap(), "old");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }

    #[test]
    fn saving_keeps_links_and_modes_and_writes_to_devices() {
        let folder = support::tempdir().unwrap();
        let (link, file) = (folder.path().join("link"), folder.path().join("file"));
        symlink("file", &link).unwrap();
        save_private(&link, b"first").unwrap();
        assert_eq!(file.metadata().unwrap().mode() & 0o777, 0o600);
        fs::set_permissions(&file, PermissionsExt::from_mode(0o640)).unwrap();
        save(&link, b"second").unwrap();
        assert_eq!((fs::read(&file).unwrap(), file.metadata().unwrap().mode() & 0o777), (b"second".into(), 0o640));
        save_private(&link, b"third").unwrap();
        assert_eq!(file.metadata().unwrap().mode() & 0o777, 0o600);
        assert!(link.is_symlink());
        save(Path::new("/dev/null"), b"gone").unwrap();
    }

    #[test]
    fn a_file_written_in_place_grows_and_shrinks() {
        let folder = support::tempdir().unwrap();
        let path = folder.path().join("file");
        for new in ["a longer text", "a"] {
            fs::write(&path, "before").unwrap();
            overwrite(&File::options().write(true).open(&path).unwrap(), 6, new.as_bytes()).unwrap();
            assert_eq!(fs::read_to_string(&path).unwrap(), new);
        }
    }
}
