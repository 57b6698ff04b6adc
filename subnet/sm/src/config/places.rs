//! Where a system's OpenSM keeps its files.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use fabric::text;

/// OpenSM has one folder, fixed when it is built (configure.ac, `OPENSM_CONFIG_DIR`). These are that of Debian
/// and NVIDIA; that of Red Hat and Fedora (opensm.spec, `--with-opensm-conf-sub-dir=rdma`); and `configure`'s own.
const FOLDERS: [&str; 3] = ["/etc/opensm", "/etc/rdma", "/usr/local/etc/opensm"];

const CONFIG: &str = "opensm.conf";
pub(super) const PARTITIONS: &str = "partitions.conf";
pub(super) const QOS_POLICY: &str = "qos-policy.conf";

/// A link that leads nowhere, or a file in a folder that we may not search, is not absent: reading it must fail.
pub(crate) fn is_absent(file: &Path) -> bool {
    file.symlink_metadata().is_err_and(|error| matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory))
}

fn present(name: &str) -> impl Iterator<Item = PathBuf> {
    FOLDERS.iter().map(move |folder| Path::new(folder).join(name)).filter(|file| !is_absent(file))
}

/// The system's `opensm.conf`.
pub(super) fn config() -> Option<PathBuf> {
    present(CONFIG).next()
}

/// A default file: the one beside the system's `opensm.conf`, else any other, else where it would be.
pub(super) fn of(name: &str) -> PathBuf {
    let beside = config().map_or_else(|| first(name), |config| config.with_file_name(name));
    if is_absent(&beside) { present(name).next().unwrap_or(beside) } else { beside }
}

/// The file in the first of the folders.
pub(super) fn first(name: &str) -> PathBuf {
    Path::new(FOLDERS[0]).join(name)
}

/// Whether this is where some OpenSM looks for partitions or a QoS policy unasked. `opensm -c` names such files
/// whether they exist or not.
pub(crate) fn is_default(file: &Path) -> bool {
    FOLDERS.iter().any(|folder| [PARTITIONS, QOS_POLICY].iter().any(|name| file == Path::new(folder).join(name)))
}

/// Whether this system has an `opensm.conf`, partitions or a QoS policy in any distribution's place. A file that is
/// empty, or has only comments, does not count.
pub fn system_has_files() -> bool {
    let is_blank = |file: PathBuf| text::read(file, text::LIST).is_ok_and(|it| text::statements(&it).next().is_none());
    ![CONFIG, PARTITIONS, QOS_POLICY].into_iter().flat_map(present).all(is_blank)
}
