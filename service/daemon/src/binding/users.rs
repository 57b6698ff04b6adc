//! Who uses a card under Linux's driver. A port that is merely Active has no user.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::{names_in, text_of};

const IFF_UP: u32 = 1;

/// Each user of the PCI function at `device`, as a clause.
pub fn on_linux(root: &Path, device: &Path) -> Vec<String> {
    let mut users = processes(root, device, &["infiniband_mad", "infiniband_verbs"]);
    users.extend(kernel_clients(root, device, |_| true));
    if device.join("virtfn0").exists() {
        users.push("it has virtual functions".into());
    }
    if names_in(device).iter().any(|name| name.starts_with("mlx5_core.sf.")) {
        users.push("it has subfunctions".into());
    }
    users
}

/// Each user that may have traffic on one of these ports. A verbs device stands for all of them.
pub fn of_ports_on_linux(root: &Path, device: &Path, ports: &[u8]) -> Vec<String> {
    let mut users = processes(root, device, &["infiniband_verbs"]);
    users.extend(kernel_clients(root, device, |port| ports.contains(&port)));
    users
}

/// The kernel's own users of the ports that `counts` accepts. A user whose port is unknown is always listed.
fn kernel_clients(root: &Path, device: &Path, counts: impl Fn(u8) -> bool) -> Vec<String> {
    let mut interfaces = interfaces_up(root, device);
    interfaces.retain(|_, folder| port_of(folder).is_none_or(&counts));
    let mut users: Vec<_> =
        interfaces.keys().map(|(name, _)| format!("the interface {} is up", name.escape_debug())).collect();
    users.extend(srp_hosts(root, device, &counts));
    // These reach their servers by IP address, so they can use the card only through one of its interfaces.
    if !interfaces.is_empty() {
        users.extend(storage_over_ip(root).into_iter().map(|client| format!("{client} may be using it for storage")));
    }
    users
}

/// Both attributes count from 0, and older IPoIB sets only `dev_id` (Linux Documentation/ABI/testing/sysfs-class-net;
/// ipoib_main.c `ipoib_parent_init`).
fn port_of(interface: &Path) -> Option<u8> {
    let index = |name| text_of(&interface.join(name)).trim_start_matches("0x").parse::<u8>().ok();
    index("dev_port").max(index("dev_id"))?.checked_add(1)
}

fn processes(root: &Path, device: &Path, classes: &[&str]) -> Vec<String> {
    let nodes: Vec<_> = classes.iter().flat_map(|class| names_in(&device.join(class))).collect();
    let mut users = Vec::new();
    for pid in names_in(&root.join("proc")).iter().filter(|name| !nodes.is_empty() && name.parse::<u32>().is_ok()) {
        let process = root.join("proc").join(pid);
        let targets = fs::read_dir(process.join("fd")).into_iter().flatten().flatten();
        let mut targets = targets.filter_map(|descriptor| fs::read_link(descriptor.path()).ok());
        let held =
            targets.find_map(|target| nodes.iter().find(|node| target.ends_with(format!("dev/infiniband/{node}"))));
        if let Some(node) = held {
            users.push(format!("{} (process {pid}) has {node} open", text_of(&process.join("comm")).escape_debug()));
        }
    }
    users
}

/// The folders of the card's interfaces that are up, by name and index.
///
/// sysfs shows only the interfaces of the network namespace that mounted it, so
/// a container's are looked for under the root of one of its processes.
fn interfaces_up(root: &Path, device: &Path) -> BTreeMap<(String, String), PathBuf> {
    let processes = names_in(&root.join("proc")).into_iter().map(|pid| root.join("proc").join(pid));
    let namespaces = |process: &Path| ["ns/net", "ns/mnt"].map(|name| fs::read_link(process.join(name)).ok());
    let roots: BTreeMap<_, _> = processes.map(|process| (namespaces(&process), process.join("root"))).collect();
    let elsewhere = roots.values().filter_map(|other| Some(other.join(device.strip_prefix(root).ok()?)));
    let mut found = BTreeMap::new();
    for view in [device.to_owned()].into_iter().chain(elsewhere) {
        for name in names_in(&view.join("net")) {
            let folder = view.join("net").join(&name);
            let flags = u32::from_str_radix(text_of(&folder.join("flags")).trim_start_matches("0x"), 16);
            if flags.is_ok_and(|flags| flags & IFF_UP != 0) {
                found.entry((name, text_of(&folder.join("ifindex")))).or_insert(folder);
            }
        }
    }
    found
}

/// The members of a sysfs class whose attribute has one of these values.
fn members(root: &Path, class: &str, attribute: &str, values: &[impl AsRef<str>]) -> Vec<String> {
    let folder = root.join("sys/class").join(class);
    let mut names = names_in(&folder);
    names.retain(|name| {
        let text = text_of(&folder.join(name).join(attribute));
        values.iter().any(|value| value.as_ref() == text)
    });
    names
}

/// Linux drivers/infiniband/ulp/srp/ib_srp.c `local_ib_device_show`, `local_ib_port_show`.
fn srp_hosts(root: &Path, device: &Path, counts: impl Fn(u8) -> bool) -> Vec<String> {
    let mut hosts = members(root, "scsi_host", "local_ib_device", &names_in(&device.join("infiniband")));
    let port = |host: &str| text_of(&root.join("sys/class/scsi_host").join(host).join("local_ib_port")).parse().ok();
    hosts.retain(|host| port(host).is_none_or(&counts));
    hosts.iter().map(|host| format!("the SRP storage client {host} is connected through it")).collect()
}

fn storage_over_ip(root: &Path) -> Vec<String> {
    let nvme =
        members(root, "nvme", "transport", &["rdma"]).into_iter().map(|name| format!("the NVMe controller {name}"));
    let iser = members(root, "scsi_host", "proc_name", &["iscsi_iser"])
        .into_iter()
        .map(|name| format!("the iSER client {name}"));
    let mounts = text_of(&root.join("proc/mounts"));
    let mounts = mounts.lines().filter_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
        [source, place, _, options, ..] => {
            let over_rdma = options.split(',').any(|option| matches!(option, "rdma" | "proto=rdma" | "proto=rdma6"));
            (over_rdma || source.contains("@o2ib")).then(|| format!("the mount {}", place.escape_debug()))
        }
        _ => None,
    });
    nvme.chain(iser).chain(mounts).collect()
}
