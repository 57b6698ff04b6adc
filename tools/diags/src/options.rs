//! The flags that the stock tools share, and their configuration file.
//!
//! Names and meanings: rdma-core infiniband-diags/ibdiag_common.c (`common_opts`, `read_ibdiag_config`).

use std::io::{BufRead, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use clap::ArgAction;
use fabric::names::default_file;
use fabric::text;
use mad::MadPort;
use mad::number::stock;
use nix::sys::termios::{LocalFlags, SetArg, tcgetattr, tcsetattr};

use super::address::Form;
use super::output::{self, OrFail, Outcome, Output, ToolError};

// The flags of every tool. As with getopt, a flag may be repeated and a long one shortened.
#[derive(clap::Args)]
#[command(args_override_self = true, infer_long_args = true, version = env!("CARGO_PKG_VERSION"))]
pub struct Basic {
    /// Print one JSON object instead of the stock text
    #[arg(long, display_order = 100)]
    pub json: bool,
    /// The socket of the service or the simulator [default: $QPZERO_SOCKET]
    #[arg(long, value_name = "PATH", display_order = 100)]
    socket: Option<PathBuf>,
    /// Read defaults from this file, after /etc/infiniband-diags/ibdiag.conf
    #[arg(short = 'z', long, value_name = "FILE", display_order = 100)]
    config: Vec<PathBuf>,
    /// Say more
    #[arg(short, long, action = ArgAction::Count, display_order = 100)]
    pub verbose: u8,
    /// Show each query and its answer on standard error
    #[arg(short, long, action = ArgAction::Count, display_order = 100)]
    debug: u8,
}

impl Basic {
    pub fn selector(&self) -> client::Selector {
        client::Selector { socket: self.socket.clone(), ..Default::default() }
    }
}

// The flags of every tool that sends MADs.
#[derive(clap::Args)]
pub struct Common {
    /// The local adapter to use
    #[arg(short = 'C', long = "Ca", value_name = "CA", display_order = 90)]
    device: Option<String>,
    /// The local port to use
    #[arg(short = 'P', long = "Port", value_name = "PORT", value_parser = stock::whole::<u8>, display_order = 90)]
    local_port: Option<u8>,
    /// How long to wait for each try of a query [default: 1000]
    #[arg(short, long, value_name = "MS", allow_hyphen_values = true, display_order = 90)]
    timeout: Option<String>,
    /// The M_Key to send; anything but a number asks for it
    #[arg(short = 'y', long = "m_key", value_name = "KEY", display_order = 90)]
    m_key: Option<String>,
    /// The index of the P_Key for all but SMPs
    #[arg(short = 'Y', long = "pkey-idx", value_name = "INDEX", value_parser = stock::whole::<u16>, display_order = 90)]
    pkey_index: Option<u16>,
    /// Show each query that fails on standard error
    #[arg(short, long, display_order = 90)]
    errors: bool,
    #[command(flatten)]
    pub basic: Basic,
}

/// The flags, over the configuration files, over the defaults.
pub struct Settings {
    pub selector: client::Selector,
    pub timeout: Duration,
    pub m_key: u64,
    pub sa_key: u64,
    pub pkey_index: u16,
    /// Whether to ask Mellanox devices for their extended port info.
    pub mellanox_port_info: bool,
    pub show_errors: bool,
    pub show_queries: bool,
}

impl Common {
    /// Runs a tool with its settings, and reports how it ended.
    pub fn run(
        &self,
        tool: &'static str,
        body: impl FnOnce(&Settings, &mut Output) -> Outcome,
    ) -> anyhow::Result<ExitCode> {
        output::run(tool, self.basic.json, |out| body(&self.settings(out)?, out))
    }

    fn settings(&self, out: &mut Output) -> Outcome<Settings> {
        let mut settings = Settings {
            selector: self.basic.selector(),
            timeout: Duration::from_secs(1),
            m_key: 0,
            sa_key: 0,
            pkey_index: self.pkey_index.unwrap_or(0),
            mellanox_port_info: true,
            show_errors: self.errors,
            show_queries: self.basic.debug > 0,
        };
        let default = default_file("infiniband-diags/ibdiag.conf");
        for path in default.iter().chain(&self.basic.config) {
            read_assignments(path, out, |key, value| settings.assign(key, value));
        }
        settings.selector.device = self.device.clone().or(settings.selector.device);
        settings.selector.port = self.local_port.or(settings.selector.port).filter(|port| *port != 0);
        if let Some(text) = &self.timeout {
            let Ok(milliseconds @ 1..) = stock::whole::<i32>(text) else {
                return Err(ToolError::stock(format_args!(
                    "Invalid timeout \"{text}\".  Timeout requires a positive integer value < {}.",
                    i32::MAX
                )));
            };
            settings.timeout = Duration::from_millis(milliseconds as u64);
        }
        if let Some(text) = &self.m_key {
            settings.m_key = key_or_prompt(text, "M_Key: ").or_fail("Bad M_Key")?;
        }
        Ok(settings)
    }
}

impl Settings {
    pub fn open(&self) -> Outcome<Box<dyn MadPort>> {
        let (device, number) = self.port_name();
        client::open(&self.selector).or_fail(format_args!("Failed to open '{device}' port '{number}'"))
    }

    /// The chosen port as stock's messages name it.
    pub fn port_name(&self) -> (&str, u8) {
        (self.selector.device.as_deref().unwrap_or("(null)"), self.selector.port.unwrap_or(0))
    }

    fn assign(&mut self, key: &str, value: &str) -> Result<(), String> {
        match key.to_ascii_lowercase().as_str() {
            "ca" => self.selector.device = Some(value.into()),
            "port" => self.selector.port = Some(stock::whole(value)?),
            "timeout" => match stock::whole::<u32>(value)? {
                0 => {}
                milliseconds => self.timeout = Duration::from_millis(milliseconds.into()),
            },
            "mlx_epi" => self.mellanox_port_info = value.eq_ignore_ascii_case("true"),
            "m_key" => self.m_key = stock::whole(value)?,
            "sa_key" => self.sa_key = stock::whole(value)?,
            // It belongs to rdma-ndd, which once shared the file.
            "nd_format" => {}
            _ => return Err(format!("{key:?} is not a known key")),
        }
        Ok(())
    }
}

/// Reads a file of `key=value` lines. Like stock it goes on after a fault, but it says what it left out.
pub fn read_assignments(path: &Path, out: &mut Output, mut assign: impl FnMut(&str, &str) -> Result<(), String>) {
    let content = match text::read(path, text::SETTINGS) {
        Ok(content) => content,
        Err(error) => return out.warn(format_args!("cannot read {}: {error}", path.display())),
    };
    for (number, line) in text::lines(&content) {
        let line = line.split('#').next().unwrap_or_default();
        let assigned = match line.split_once('=') {
            Some((key, value)) => text::check_decoded(line)
                .map_err(String::from)
                .and_then(|()| assign(key.trim(), value.trim().trim_matches('"'))),
            None if line.is_empty() => Ok(()),
            None => Err("expected key=value".into()),
        };
        if let Err(cause) = assigned {
            out.warn(format_args!("{}:{number}: {cause}; the line is ignored", path.display()));
        }
    }
}

/// A key from the command line, or else typed without echo, which keeps it out of the process list.
pub fn key_or_prompt(text: &str, prompt: &str) -> Result<u64, String> {
    stock::whole(text).or_else(|_| {
        let input = std::io::stdin();
        let saved = tcgetattr(&input).ok();
        if let Some(mut silent) = saved.clone() {
            silent.local_flags.remove(LocalFlags::ECHO);
            silent.local_flags.insert(LocalFlags::ECHONL);
            let _ = tcsetattr(&input, SetArg::TCSAFLUSH, &silent);
        }
        if input.is_terminal() {
            eprint!("{prompt}");
        }
        let mut line = String::new();
        let _ = std::io::Read::take(input.lock(), 256).read_line(&mut line);
        if let Some(saved) = saved {
            let _ = tcsetattr(&input, SetArg::TCSANOW, &saved);
        }
        stock::whole(line.trim()).map_err(|_| "a key is a number of up to 64 bits".into())
    })
}

// The flags of the tools that take a LID or a GUID.
#[derive(clap::Args)]
pub struct Routed {
    /// The address is a LID (the default)
    #[arg(short = 'L', long = "Lid", display_order = 80)]
    by_lid: bool,
    /// The address is a port GUID, which the subnet administrator looks up
    #[arg(short = 'G', long = "Guid", overrides_with = "by_lid", display_order = 80)]
    by_guid: bool,
    /// The LID of the subnet administrator to ask
    #[arg(short = 's', long = "sm_port", value_name = "LID", display_order = 80)]
    sm_port: Option<String>,
}

impl Routed {
    pub fn form(&self) -> Outcome<Form> {
        let sa_lid = parse_sa_lid(self.sm_port.as_deref())?;
        Ok(if self.by_guid { Form::Guid { sa_lid } } else { Form::Lid })
    }
}

/// The value of `--sm_port`.
pub fn parse_sa_lid(text: Option<&str>) -> Outcome<Option<u16>> {
    let lid =
        |text| super::address::unicast_lid(text).or_fail(format_args!("cannot resolve SM destination port {text}"));
    text.map(lid).transpose()
}

// The flags of the tools that also take a directed route.
#[derive(clap::Args)]
pub struct Addressing {
    /// The address is a directed route, such as 0,1,17
    #[arg(short = 'D', long = "Direct", overrides_with_all = ["by_lid", "by_guid"], display_order = 80)]
    by_path: bool,
    #[command(flatten)]
    routed: Routed,
}

impl Addressing {
    pub fn form(&self) -> Outcome<Form> {
        let routed = self.routed.form()?;
        Ok(if self.by_path { Form::Path } else { routed })
    }
}
