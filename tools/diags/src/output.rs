//! A tool's standard output, as stock text or as one JSON object, and the ways it ends.

use std::fmt;
use std::io::{self, BufWriter, Stdout, Write};
use std::path::Path;
use std::process::ExitCode;

use fabric::text::printable;
use serde_json::{Map, Value};

use crate::FOUND_A_PROBLEM;

/// The status of `exit(-1)`, with which the stock tools fail.
pub const FAILED: u8 = 255;

/// Why a tool stopped.
#[derive(Debug)]
pub struct ToolError {
    /// The stock tool's words, where it prints an `iberror` line on standard output.
    stock: Option<String>,
    /// Ours, for standard error.
    cause: Option<String>,
    status: u8,
}

pub type Outcome<T = ()> = Result<T, ToolError>;

impl ToolError {
    /// A failure that stock reports on standard output (infiniband-diags/ibdiag_common.c `ibexit`).
    pub fn stock(message: impl fmt::Display) -> Self {
        Self { stock: Some(message.to_string()), cause: None, status: FAILED }
    }

    /// A failure that only standard error and the exit status tell of.
    pub fn exit(status: u8, cause: impl fmt::Display) -> Self {
        Self { stock: None, cause: Some(cause.to_string()), status }
    }

    /// Wrong arguments, which stock answers with its usage and status 2.
    pub fn usage(cause: impl fmt::Display) -> Self {
        Self::exit(2, format_args!("{cause}; see --help"))
    }
}

/// Turns an error into a stock failure, and keeps it as the cause.
pub trait OrFail<T> {
    fn or_fail(self, stock: impl fmt::Display) -> Outcome<T>;
}

impl<T, E: fmt::Display> OrFail<T> for Result<T, E> {
    fn or_fail(self, stock: impl fmt::Display) -> Outcome<T> {
        self.map_err(|cause| ToolError { cause: Some(cause.to_string()), ..ToolError::stock(stock) })
    }
}

/// Takes both forms of a result and keeps the one that was asked for. `write!` on it cannot fail: the first error is
/// reported at the end, so that a change to the fabric is never cut short by a closed pipe.
pub struct Output {
    tool: &'static str,
    json: Option<Map<String, Value>>,
    text: BufWriter<Stdout>,
    error: Option<io::Error>,
    warnings: Vec<String>,
    status: u8,
}

impl Output {
    pub fn is_json(&self) -> bool {
        self.json.is_some()
    }

    pub fn write_fmt(&mut self, text: fmt::Arguments) {
        if self.json.is_none() && self.error.is_none() {
            self.error = self.text.write_fmt(text).err();
        }
    }

    /// Shows the text so far. It returns `false` once nobody reads it.
    pub fn flush(&mut self) -> bool {
        self.error = self.error.take().or_else(|| self.text.flush().err());
        self.error.is_none()
    }

    /// Sets a key of the JSON object.
    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        if let Some(json) = &mut self.json {
            json.insert(key.into(), value.into());
        }
    }

    /// Makes `key` an array, so that it is there even if nothing is pushed.
    pub fn list(&mut self, key: &str) {
        self.set(key, Value::Array(Vec::new()));
    }

    /// Appends to an array of the JSON object.
    pub fn push(&mut self, key: &str, value: impl FnOnce() -> Value) {
        if let Some(json) = &mut self.json
            && let Value::Array(items) = json.entry(key).or_insert(Value::Array(Vec::new()))
        {
            items.push(value());
        }
    }

    /// Tells standard error, and `warnings` in JSON.
    pub fn warn(&mut self, message: impl fmt::Display) {
        self.tell(&message.to_string());
        self.note(message);
    }

    /// Tells only `warnings` in JSON, of something that standard error has in stock's words.
    pub fn note(&mut self, message: impl fmt::Display) {
        if self.is_json() {
            self.warnings.push(message.to_string());
        }
    }

    /// Warns that a part of the result is missing, which makes the exit status 1.
    pub fn incomplete(&mut self, message: impl fmt::Display) {
        self.warn(message);
        self.found_a_problem();
    }

    pub fn found_a_problem(&mut self) {
        self.status = FOUND_A_PROBLEM;
    }

    fn tell(&mut self, message: &str) {
        self.flush();
        let _ = writeln!(io::stderr(), "{}: {}", self.tool, printable(message.trim_end()));
    }

    fn report(&mut self, failure: ToolError) {
        self.status = failure.status;
        if let Some(message) = &failure.stock {
            let program = called_as(self.tool);
            writeln!(self, "{program}: iberror: failed: {message}");
        }
        if let Some(cause) = &failure.cause {
            self.tell(cause);
        }
        let parts = failure.stock.iter().chain(&failure.cause).map(|part| part.trim_end());
        self.set("error", parts.collect::<Vec<_>>().join(": "));
    }
}

/// Stock prints its `argv[0]`, path and all.
fn called_as(tool: &str) -> String {
    let path = std::env::args_os().next().filter(|path| Path::new(path).ends_with(tool));
    path.map_or_else(|| tool.into(), |path| path.display().to_string())
}

/// Runs a tool, and reports how it ended.
pub fn run(tool: &'static str, json: bool, body: impl FnOnce(&mut Output) -> Outcome) -> anyhow::Result<ExitCode> {
    let text = BufWriter::with_capacity(1 << 16, io::stdout());
    let json = json.then(Map::new);
    let mut out = Output { tool, json, text, error: None, warnings: Vec::new(), status: 0 };
    if let Err(failure) = body(&mut out) {
        out.report(failure);
    }
    if let Some(mut json) = out.json.take() {
        if !out.warnings.is_empty() {
            json.insert("warnings".into(), std::mem::take(&mut out.warnings).into());
        }
        writeln!(out, "{:#}", Value::Object(json));
    }
    out.flush();
    out.error.map_or(Ok(out.status.into()), |error| Err(error.into()))
}
