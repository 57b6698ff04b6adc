//! `routing_settings`: the settings under which the switches last got their tables from this manager.

use mad::number;
use std::io::Read;
use std::path::Path;

pub(super) const FILE: &str = "routing_settings";

/// A damaged file counts as none, since it is no reason to move any route.
pub(super) fn read(folder: &Path) -> Option<String> {
    let mut text = String::new();
    std::fs::File::open(folder.join(FILE)).ok()?.take(super::LARGEST_FILE).read_to_string(&mut text).ok()?;
    let mut words = text.split_whitespace();
    let engines = words.next().filter(|&key| key == "routing_engine").and(words.next())?;
    let root_guids = words.filter(|&word| word != "root").map(number::hexadecimal).collect::<Option<_>>()?;
    let options = routing::Options { engines: vec![engines.into(), "no_fallback".into()], root_guids, tables: None };
    engines.split(',').all(routing::Engine::is_known).then(|| options.settings())
}
