//! Every fuzz target accepts its seeds, so none can rot unnoticed.

use std::process::{Command, Stdio};

fn run(arguments: &[&str]) -> String {
    let folder = tempfile::tempdir().unwrap();
    let test = std::env::current_exe().unwrap();
    let mut command = Command::new(test.ancestors().nth(2).unwrap().join("examples/fuzz"));
    let ran = command.args(arguments).env("TMPDIR", folder.path()).stdin(Stdio::null()).output().unwrap();
    assert!(ran.status.success(), "{arguments:?}: {}", String::from_utf8_lossy(&ran.stderr));
    String::from_utf8_lossy(&ran.stdout).into()
}

#[test]
fn every_target_accepts_its_seeds() {
    let targets = run(&[]);
    assert!(targets.lines().count() > 20);
    targets.lines().for_each(|target| drop(run(&[target])));
}
