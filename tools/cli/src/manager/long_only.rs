//! Spells OpenSM's command line for clap.
//!
//! OpenSM reads it with `getopt_long_only` (opensm/main.c), under which one dash may start a long flag: `-qos` is
//! `--qos`, not `-q os`. The rules are those of glibc's posix/getopt.c, `process_long_option`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, bail};
use clap::{Arg, Command};
use fabric::text::printable;

use super::flags::is_opensms;

/// Gives each flag as `--name` or `--name=value`. What is no flag of `command` is left for clap to refuse.
pub fn respell(mut command: Command, arguments: impl IntoIterator<Item = OsString>) -> anyhow::Result<Vec<OsString>> {
    command.build();
    let (mut arguments, mut spelt) = (arguments.into_iter(), Vec::new());
    while let Some(argument) = arguments.next() {
        let Some(flags) = flags_in(&command, argument.as_bytes())? else {
            spelt.extend([argument].into_iter().chain(arguments));
            break;
        };
        for (flag, attached) in flags {
            let mut word = OsString::from(format!("--{}", flag.get_long().unwrap_or_default()));
            let attached = attached.map(|value| OsStr::from_bytes(value).to_owned());
            // The next argument is the value even if it starts with a dash.
            if let Some(value) = attached.or_else(|| takes_value(flag).then(|| arguments.next())?) {
                word.extend(["=".as_ref(), value.as_os_str()]);
            }
            spelt.push(word);
        }
    }
    Ok(spelt)
}

/// A flag, with the value that is attached to it.
type Flag<'a> = (&'a Arg, Option<&'a [u8]>);

fn flags_in<'a>(command: &'a Command, argument: &'a [u8]) -> anyhow::Result<Option<Vec<Flag<'a>>>> {
    let short = |letter: u8| {
        let letter = if letter == b'?' { 'h' } else { letter.into() };
        command.get_arguments().find(|flag| flag.get_short() == Some(letter))
    };
    let (word, has_one_dash) = match argument {
        b"--" => return Ok(None),
        [b'-', b'-', word @ ..] => (word, false),
        [b'-', word @ ..] if !word.is_empty() => (word, true),
        _ => return Ok(None),
    };
    let is_one_letter = has_one_dash && word.len() == 1 && short(word[0]).is_some();
    let mut parts = word.splitn(2, |&byte| byte == b'=');
    let name = String::from_utf8_lossy(parts.next().unwrap_or_default());
    if !is_one_letter && let Some(flag) = long(command, &name, has_one_dash)? {
        return Ok(Some(vec![(flag, parts.next())]));
    }
    if !has_one_dash {
        return Ok(None);
    }
    let mut flags = Vec::new();
    for (index, &letter) in word.iter().enumerate() {
        let flag = short(letter)
            .with_context(|| format!("{} is no flag; --help lists them", printable(&format!("-{name}"))))?;
        if takes_value(flag) {
            flags.push((flag, Some(&word[index + 1..]).filter(|value| !value.is_empty())));
            break;
        }
        flags.push((flag, None));
    }
    Ok(Some(flags))
}

/// The flag with this name, or the only one that starts with it. Flags that OpenSM lacks never change the meaning
/// of a line that it takes: `-ke` stays `-k e`.
fn long<'a>(command: &'a Command, name: &str, has_one_dash: bool) -> anyhow::Result<Option<&'a Arg>> {
    let named = || command.get_arguments().filter_map(|flag| Some((flag.get_long()?, flag)));
    if let Some((_, flag)) = named().find(|(long, _)| *long == name) {
        return Ok(Some(flag));
    }
    let (opensms, ours): (Vec<_>, Vec<_>) =
        named().filter(|(long, _)| long.starts_with(name)).partition(|(long, _)| is_opensms(long));
    match &(if opensms.is_empty() && !has_one_dash { ours } else { opensms })[..] {
        [] => Ok(None),
        [(_, flag)] => Ok(Some(flag)),
        several => {
            let names: Vec<_> = several.iter().map(|(long, _)| format!("--{long}")).collect();
            bail!("the flag \"{name}\" is ambiguous; it could be {}", names.join(", "))
        }
    }
}

fn takes_value(flag: &Arg) -> bool {
    flag.get_num_args().is_some_and(|count| count.takes_values())
}
