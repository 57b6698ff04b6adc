//! The tree of files that stands in for `/sys/class`.

use std::collections::BTreeMap;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use nix::sys::stat::{major, minor};
use protocol::{VerbsDevice, VerbsDevices};

use super::{STAND_IN_DEVICE, attributes, file_name};
use crate::abi::{IB_USER_VERBS_ABI_VERSION, MLX4_IB_UVERBS_ABI_VERSION, MLX5_IB_UVERBS_ABI_VERSION};

const MELLANOX: u16 = 0x15b3;
const CLASSES: [&str; 2] = ["infiniband", "infiniband_verbs"];

/// What UCX reads in the folder of a PCI function.
const OF_FUNCTION: [&str; 5] = ["vendor", "device", "numa_node", "current_link_speed", "current_link_width"];

#[derive(Hash)]
enum Entry {
    File(String),
    Link(PathBuf),
}

/// What libibverbs reads to find a device and its provider (rdma-core libibverbs/init.c `setup_sysfs_dev`).
///
/// As in sysfs, the device's folder lies two levels below its function's, and its class links to it. UCX finds the
/// function that way (`ucs_topo_resolve_sysfs_path`), and without it does not know the card for an mlx5.
fn entries_of(file: &str, device: &VerbsDevice, is_modelled: bool, number: u64) -> Vec<(String, Entry)> {
    let (name, id) = (&device.status.name, device.device_id);
    let version = if device.is_mlx5 { MLX5_IB_UVERBS_ABI_VERSION } else { MLX4_IB_UVERBS_ABI_VERSION };
    let address = device.pci_address.as_ref().filter(|_| !is_modelled);
    let function = format!("devices/{}", address.unwrap_or(name));
    let own = format!("{function}/infiniband/{name}");
    let line = |path: String, text: String| (path, Entry::File(text + "\n"));
    let mut entries = vec![
        line(format!("infiniband_verbs/{file}/ibdev"), name.clone()),
        line(format!("infiniband_verbs/{file}/abi_version"), version.to_string()),
        line(format!("infiniband_verbs/{file}/dev"), format!("{}:{}", major(number), minor(number))),
        (format!("infiniband_verbs/{file}/device"), Entry::Link(format!("../../infiniband/{name}/device").into())),
        (format!("infiniband/{name}"), Entry::Link(format!("../{own}").into())),
        line(format!("{own}/node_type"), "1: CA".into()),
    ];
    match address.map(|address| Path::new("/sys/bus/pci/devices").join(address)) {
        Some(real) => {
            entries.extend(OF_FUNCTION.map(|file| (format!("{function}/{file}"), Entry::Link(real.join(file)))));
            entries.push((format!("{own}/device"), Entry::Link(real)));
        }
        None => entries.extend([
            (format!("{own}/device"), Entry::Link("../..".into())),
            line(format!("{function}/vendor"), format!("{MELLANOX:#06x}")),
            line(format!("{function}/device"), format!("{id:#06x}")),
            line(format!("{function}/numa_node"), "-1".into()),
            line(
                format!("{function}/modalias"),
                format!("pci:v{MELLANOX:08X}d{id:08X}sv{MELLANOX:08X}sd00000000bc02sc07i00"),
            ),
        ]),
    }
    entries.extend(attributes::paths(device).iter().map(|path| (format!("{own}/{path}"), Entry::File(String::new()))));
    entries
}

/// The kernel's own devices stay in sight.
fn kernels() -> impl Iterator<Item = (String, Entry)> {
    CLASSES.into_iter().flat_map(|class| {
        let found = fs::read_dir(Path::new("/sys/class").join(class)).into_iter().flatten().flatten();
        found.map(move |entry| (format!("{class}/{}", entry.file_name().display()), Entry::Link(entry.path())))
    })
}

/// The tree for these devices, which is made in `folder` unless it is there already.
pub fn tree(list: &VerbsDevices, folder: &Path) -> io::Result<PathBuf> {
    let number = fs::metadata(&*STAND_IN_DEVICE.to_string_lossy())?.rdev();
    let entries_with = |files: &[String]| {
        let mut entries: BTreeMap<_, _> = list.kernel_too.then(kernels).into_iter().flatten().collect();
        entries.insert("infiniband_verbs/abi_version".into(), Entry::File(format!("{IB_USER_VERBS_ABI_VERSION}\n")));
        entries.extend(
            files
                .iter()
                .zip(&list.devices)
                .flat_map(|(file, device)| entries_of(file, device, list.are_modelled, number)),
        );
        entries
    };
    let (files, mut hasher): (Vec<_>, _) = ((0..list.devices.len()).map(file_name).collect(), DefaultHasher::new());
    entries_with(&files).hash(&mut hasher);
    let root = folder.join(format!("sysfs-{:016x}", hasher.finish()));
    let entries = entries_with(&in_listed_order(&root.join(CLASSES[1]), &files)?);
    // Whatever cleans the folder may have taken old files away.
    for (path, entry) in &entries {
        let path = root.join(path);
        if fs::symlink_metadata(&path).is_err() {
            create(&path, entry, &root)?;
        }
    }
    fs::create_dir_all(root.join(CLASSES[0]))?;
    Ok(root)
}

/// Programs take the first device that the folder lists, and the file system decides that order.
fn in_listed_order(folder: &Path, files: &[String]) -> io::Result<Vec<String>> {
    fs::create_dir_all(folder)?;
    files.iter().try_for_each(|file| fs::create_dir_all(folder.join(file)))?;
    let listed = fs::read_dir(folder)?.flatten().filter_map(|entry| entry.file_name().into_string().ok());
    Ok(listed.filter(|name| files.contains(name)).collect())
}

/// The name of the device that has this file in `/dev/infiniband`.
pub fn device_of(tree: &Path, file: &str) -> io::Result<String> {
    Ok(fs::read_to_string(tree.join(CLASSES[1]).join(file).join("ibdev"))?.trim_end().into())
}

/// Other programs may be doing the same, and must never see half a file.
fn create(path: &Path, entry: &Entry, root: &Path) -> io::Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(root))?;
    let draft = root.join(format!(".draft-{}", nix::unistd::gettid()));
    let _ = fs::remove_file(&draft);
    match entry {
        Entry::File(text) => fs::write(&draft, text),
        Entry::Link(target) => symlink(target, &draft),
    }?;
    fs::rename(draft, path)
}
