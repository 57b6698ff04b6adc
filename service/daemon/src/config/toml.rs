//! Our own format. Keys and words are read in any letter case.

use std::ops::Range;

use sysfs::PortType;
use toml_edit::{Document, Item, TableLike};

use super::error::{LineError, closest, printable};
use super::{CardConfig, CardMatch, Config, Driver, check_port_count, port_type};

/// Each table and its keys.
const TABLES: [(&str, &[&str]); 3] = [
    ("card", &["match", "driver", "ports", "tap", "ipoib", "ipoib_pkeys", "unsafe_no_iommu"]),
    ("sm", &["enabled", "config", "metrics"]),
    ("service", &["socket_group", "verbs_group"]),
];

pub(super) fn parse(text: &str) -> Result<Config, LineError> {
    let document = Document::parse(text).map_err(|error| syntax(text, &error))?;
    let mut config = Config::default();
    for table in entries(text, document.as_table(), &TABLES.map(|(name, _)| name))? {
        if table.key == "card" {
            for (line, card) in table.tables()? {
                config.cards.push(parse_card(line, &table.entries_of(card)?)?);
            }
            continue;
        }
        let content = table.item.as_table_like().ok_or_else(|| table.expected(&format!("a table, [{}]", table.key)))?;
        config.sm.is_present |= table.key == "sm";
        for entry in table.entries_of(content)? {
            match entry.key {
                "enabled" => config.sm.enabled = entry.boolean()?,
                "config" => config.sm.config = Some(entry.text()?.into()),
                "metrics" => {
                    let address = entry.text()?.trim().parse();
                    config.sm.metrics =
                        Some(address.map_err(|_| entry.expected("an address and a port, such as \"127.0.0.1:9316\""))?);
                }
                "verbs_group" => config.verbs_group = Some(entry.text()?.into()),
                _ => config.socket_group = Some(entry.text()?.into()),
            }
        }
    }
    Ok(config)
}

fn parse_card(line: usize, entries: &[KeyValue]) -> Result<CardConfig, LineError> {
    let named = entries.iter().find(|entry| entry.key == "match").ok_or_else(|| {
        LineError::new(
            line,
            "this card has no \"match\"; add one with its PCI address, or match = \"*\" for every card",
        )
    })?;
    let mut card = CardConfig { line: named.line, ..CardConfig::default() };
    for entry in entries {
        match entry.key {
            "match" => card.matches = entry.card()?,
            "driver" => card.driver = entry.driver()?,
            "ports" => card.ports = entry.ports()?,
            "tap" => card.tap = entry.boolean()?,
            "ipoib" => card.ipoib = entry.boolean()?,
            "ipoib_pkeys" => card.ipoib_pkeys = entry.p_keys()?,
            _ => card.unsafe_no_iommu = entry.boolean()?,
        }
    }
    match entries.iter().find(|entry| entry.key == "ipoib_pkeys") {
        Some(keys) if !entries.iter().any(|entry| entry.key == "ipoib") => {
            Err(LineError::new(keys.line, "\"ipoib_pkeys\" adds to a port's first interface; set ipoib = true too"))
        }
        _ => Ok(card),
    }
}

/// A known key and its value.
struct KeyValue<'a> {
    source: &'a str,
    key: &'static str,
    line: usize,
    item: &'a Item,
}

fn entries<'a>(
    source: &'a str,
    table: &'a dyn TableLike,
    known: &[&'static str],
) -> Result<Vec<KeyValue<'a>>, LineError> {
    let mut entries: Vec<KeyValue> = Vec::new();
    for (written, item) in table.iter() {
        let line = line_of(source, table.key(written).and_then(|key| key.span()).or(item.span()));
        let Some(&key) = known.iter().find(|key| key.eq_ignore_ascii_case(written)) else {
            return Err(unknown_key(line, written, known));
        };
        // TOML itself tells `[[Card]]` from `[[card]]`, and both may well appear.
        if let Some(first) = entries.iter().find(|entry| entry.key == key && key != "card") {
            return Err(LineError::new(line, format!("\"{key}\" is already set, on line {}; keep one", first.line)));
        }
        entries.push(KeyValue { source, key, line, item });
    }
    Ok(entries)
}

fn unknown_key(line: usize, written: &str, known: &[&str]) -> LineError {
    match TABLES.iter().find(|(_, keys)| keys.iter().any(|key| key.eq_ignore_ascii_case(written))) {
        Some(("card", _)) => LineError::new(line, format!("\"{written}\" belongs under [[card]]")),
        Some((table, _)) => LineError::new(line, format!("\"{written}\" belongs under [{table}]")),
        None => LineError::unknown(line, "key", written, closest(written, known.iter().copied()), &known.join(", ")),
    }
}

impl<'a> KeyValue<'a> {
    fn expected(&self, what: &str) -> LineError {
        LineError::new(self.line, format!("\"{}\" must be {what}", self.key))
    }

    fn entries_of(&self, table: &'a dyn TableLike) -> Result<Vec<KeyValue<'a>>, LineError> {
        let known = TABLES.iter().find(|(name, _)| *name == self.key).map_or(&[][..], |(_, keys)| keys);
        entries(self.source, table, known)
    }

    /// The tables of `[[card]]`, `[card]` or `card = [{..}]`, each with its line.
    fn tables(&self) -> Result<Vec<(usize, &'a dyn TableLike)>, LineError> {
        let at = |span, table: &'a dyn TableLike| (line_of(self.source, span), table);
        let tables = if let Some(tables) = self.item.as_array_of_tables() {
            Some(tables.iter().map(|table| at(table.span(), table)).collect())
        } else if let Some(values) = self.item.as_array() {
            values.iter().map(|value| Some(at(value.span(), value.as_inline_table()?))).collect()
        } else {
            self.item.as_table_like().map(|table| vec![(self.line, table)])
        };
        tables.ok_or_else(|| self.expected("a table, [[card]]"))
    }

    fn text(&self) -> Result<&'a str, LineError> {
        let text =
            self.item.as_str().filter(|text| !text.is_empty()).ok_or_else(|| self.expected("some text in quotes"))?;
        fabric::text::check_decoded(text).map(|()| text).map_err(|cause| LineError::new(self.line, cause))
    }

    fn boolean(&self) -> Result<bool, LineError> {
        self.item.as_bool().ok_or_else(|| self.expected("true or false, without quotes"))
    }

    fn card(&self) -> Result<CardMatch, LineError> {
        self.text()?.parse().map_err(|cause: String| LineError::new(self.line, cause))
    }

    fn driver(&self) -> Result<Driver, LineError> {
        let word = self.text()?;
        match word.trim().to_ascii_lowercase().as_str() {
            "kernel" => Ok(Driver::Kernel),
            "vfio" => Ok(Driver::Vfio),
            other => {
                let guess = closest(other, ["kernel", "vfio"]).or(other.contains("vfio").then_some("vfio"));
                Err(LineError::unknown(self.line, "driver", word, guess, "kernel or vfio"))
            }
        }
    }

    fn p_keys(&self) -> Result<Vec<u16>, LineError> {
        let expected = || self.expected("a list of up to 127 P_Keys, such as [0x8001, 0x8002]");
        let key = |value: &toml_edit::Value| {
            let key = value.as_integer().and_then(|key| u16::try_from(key).ok()).filter(|key| key & 0x7fff != 0);
            key.map(|key| key | 0x8000).ok_or_else(expected)
        };
        let values = self.item.as_array().filter(|values| values.len() < 128).ok_or_else(expected)?;
        Ok(values.iter().map(key).collect::<Result<std::collections::BTreeSet<_>, _>>()?.into_iter().collect())
    }

    fn ports(&self) -> Result<Vec<PortType>, LineError> {
        let expected = || self.expected("a list with a type for each port, such as [\"ib\", \"eth\"]");
        let values = self.item.as_array().ok_or_else(expected)?.iter();
        let ports =
            values.map(|value| port_type(value.as_str().ok_or_else(expected)?, line_of(self.source, value.span())));
        let ports = ports.collect::<Result<Vec<_>, _>>()?;
        check_port_count(&ports, self.line)?;
        Ok(ports)
    }
}

fn syntax(text: &str, error: &toml_edit::TomlError) -> LineError {
    let line = line_of(text, error.span()).min(text.lines().count().max(1));
    let content = text.lines().nth(line - 1).unwrap_or("");
    let value = super::without_comment(content).split_once('=').map_or("", |(_, value)| value.trim());
    let hint = if content.contains(['\u{201c}', '\u{201d}', '\u{2018}', '\u{2019}']) {
        "; replace the curly quotes with straight ones"
    } else if ["true", "false", "yes", "no", "on", "off"].iter().any(|word| word.eq_ignore_ascii_case(value)) {
        "; a switch is true or false, in lower case"
    } else if !value.is_empty() && !value.contains(['"', '\'']) {
        "; text goes in quotes, as in match = \"0000:0b:00.0\" and ports = [\"ib\", \"eth\"]"
    } else {
        ""
    };
    LineError::new(line, format!("{}{hint}", printable(&error.message().replace('\n', ", "))))
}

pub(super) fn line_of(text: &str, span: Option<Range<usize>>) -> usize {
    1 + text.bytes().take(span.map_or(0, |span| span.start)).filter(|&byte| byte == b'\n').count()
}
