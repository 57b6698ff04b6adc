//! Runs docs/tutorial.md: its `sh` blocks as one script, whose output must hold the lines of its `text` blocks.

use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use support::{Run, qpzero_path, tempdir};

const TUTORIAL: &str = include_str!("../../docs/tutorial.md");

fn blocks(language: &str) -> impl Iterator<Item = &'static str> {
    TUTORIAL.split("```").filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

/// Ends what the script started, if the script does not get that far.
struct Group(Pid);

impl Drop for Group {
    fn drop(&mut self) {
        let _ = killpg(self.0, Signal::SIGKILL);
    }
}

#[test]
fn the_tutorial_shows_what_it_says() {
    let folder = tempdir().unwrap();
    let path = format!("{}:{}", qpzero_path().parent().unwrap().display(), std::env::var("PATH").unwrap());
    let mut shell = Command::new("sh");
    shell.args(["-c", &blocks("sh").collect::<String>()]).env_clear().env("PATH", path).env("TMPDIR", folder.path());
    let mut script = shell.process_group(0).start();
    let _group = Group(Pid::from_raw(script.pid() as i32));
    let ran = script.finish().exits(0);
    let mut rest = ran.stdout.as_str();
    for piece in blocks("text").flat_map(str::lines).flat_map(|line| line.split("...")).map(str::trim) {
        rest = rest
            .split_once(piece)
            .unwrap_or_else(|| panic!("{piece:?} is missing from\n{}\n{}", ran.stdout, ran.stderr))
            .1;
    }
    assert!(rest.trim().is_empty(), "{rest}");
}
