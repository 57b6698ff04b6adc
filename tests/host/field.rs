//! Every file of the real sites works, or is refused with its line and cause.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use support::{Ran, Run, qpzero};
use sysfs::System;

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect()
}

#[test]
fn every_field_file_works_or_gets_a_message_that_names_the_cause() {
    let Some(field) = support::field(".") else { return };
    let files = files_in(&field);
    assert!(!files.is_empty());
    for file in &files {
        let name = file.strip_prefix(&field).unwrap().to_str().unwrap();
        match name.split('/').collect::<Vec<_>>()[..] {
            ["SOURCES.tsv"] => lists_every_file(&field, &files),
            ["fabrics", _] => topology(file),
            ["tables", site, _] => {
                let is_its = |topology: &&PathBuf| topology.with_extension("") == field.join("fabrics").join(site);
                table(files.iter().find(is_its).expect("the site's topology"), file);
            }
            ["opensm", "partitions.conf"] => manager(&format!("partition_config_file {}\n", file.display()), file),
            ["opensm", other] if other.ends_with(".conf") => manager("", file),
            ["sysfs", _] => devices(file),
            _ => panic!("nothing is known to read {name}"),
        }
    }
}

fn lists_every_file(field: &Path, files: &[PathBuf]) {
    let list = fs::read_to_string(field.join("SOURCES.tsv")).unwrap();
    let listed: Vec<_> = list.lines().map(|line| field.join(line.split('\t').next().unwrap())).collect();
    for file in files.iter().filter(|file| !file.ends_with("SOURCES.tsv")) {
        assert!(listed.iter().any(|source| file.starts_with(source)), "{} has no source", file.display());
    }
}

fn topology(file: &Path) {
    let verdict: serde_json::Value = serde_json::from_str(&qpzero(&["route", "--json"]).arg(file).run().ok()).unwrap();
    let listed = qpzero(&["ibswitches"]).arg(file).run().ok();
    assert_eq!(verdict["switches"], listed.lines().count(), "{}", file.display());
}

/// One switch's table cannot route a fabric, but it must be taken for that switch's.
fn table(topology: &Path, file: &Path) {
    let Ran { stderr, .. } = qpzero(&["route"]).arg(topology).arg("--tables").arg(file).run().exits(1);
    let switches = fabric::load(topology).unwrap().topology.switches().count();
    assert_eq!(stderr.matches("no table is given").count(), switches - 1, "{}: {stderr}", file.display());
}

/// Brings a fabric up under the file, or under an `opensm.conf` that names it.
fn manager(naming: &str, file: &Path) {
    let folder = support::tempdir().unwrap();
    let (config, options) = (folder.path().join("qpzero.toml"), folder.path().join("opensm.conf"));
    fs::write(&options, naming).unwrap();
    fs::write(&config, format!("[sm]\nconfig = {:?}\n", if naming.is_empty() { file } else { &options })).unwrap();
    let ran = qpzero(&["up", "--once", "--sim", "--config"]).arg(config).run();
    if ran.status == Some(0) {
        return;
    }
    let Ran { stderr, .. } = ran.exits(2);
    let place = stderr.split_once(&format!("{}:", file.display())).and_then(|(_, rest)| rest.split_once(": "));
    let (line, cause) = place.unwrap_or_else(|| panic!("no file and line in: {stderr}"));
    let text = fabric::text::read(file, fabric::text::TOPOLOGY).unwrap();
    let (_, faulty) = fabric::text::lines(&text).nth(line.parse::<usize>().unwrap() - 1).unwrap();
    assert!(cause.contains(faulty.split_whitespace().next().unwrap()), "{stderr} is not about {faulty:?}");
}

/// No command takes another host's sysfs, so this calls what `ibstat` and `up` list the kernel's devices with.
fn devices(archive: &Path) {
    let root = support::tempdir().unwrap();
    let class = root.path().join("sys/class/infiniband");
    fs::create_dir_all(&class).unwrap();
    match archive.extension().and_then(|extension| extension.to_str()) {
        Some("gz") => {
            Command::new("tar").args(["--strip-components=1", "-xzf"]).arg(archive).current_dir(&class).run().ok();
        }
        Some("ttar") => {
            for record in fs::read_to_string(archive).unwrap().split("Path: fixtures/").skip(1) {
                let lines: Vec<_> = record.lines().collect();
                let file = root.path().join(lines[0]);
                fs::create_dir_all(file.parent().unwrap()).unwrap();
                fs::write(file, lines[2].trim_end_matches("EOF")).unwrap();
            }
        }
        _ => panic!("nothing is known to unpack {}", archive.display()),
    }
    let devices = client::umad::list(&System::linux_at(&root)).devices;
    assert_eq!(devices.len(), fs::read_dir(&class).unwrap().count(), "{}", archive.display());
    assert!(devices.iter().all(|device| !device.ports.is_empty()), "{}", archive.display());
}
