//! The flags by which `doctor`, `map`, `monitor` and `top` choose a port and query through it.

use std::path::PathBuf;
use std::time::Duration;

use diags::progress::Progress;
use fabric::discovery::{self, Discovered};
use mad::{MadPort, Pace, Patience, number};

#[derive(clap::Args, Clone)]
pub struct PortArgs {
    /// The local adapter to use
    #[arg(short = 'C', long = "Ca", value_name = "CA", display_order = 90)]
    device: Option<String>,
    /// The local port to use
    #[arg(short = 'P', long = "Port", value_name = "PORT", display_order = 90)]
    port: Option<u8>,
    /// How long to wait for each of the four tries of a query
    #[arg(short, long, value_name = "MS", default_value_t = 200, display_order = 90)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=60_000))]
    timeout: u32,
    /// The M_Key to send
    #[arg(short = 'y', long = "m_key", value_name = "KEY", value_parser = key, display_order = 90)]
    m_key: Option<u64>,
    /// The socket of the service or the simulator [default: $QPZERO_SOCKET]
    #[arg(long, value_name = "PATH", display_order = 90)]
    socket: Option<PathBuf>,
}

fn key(word: &str) -> Result<u64, &'static str> {
    number::decimal(word).ok_or("expected a number of up to 64 bits")
}

/// A flag's number of seconds, up to a day.
pub fn seconds(word: &str) -> Result<Duration, &'static str> {
    let seconds = word.parse().ok().filter(|seconds| (0.0..=86_400.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected a number of seconds from 0 to 86400")
}

impl PortArgs {
    pub fn selector(&self) -> client::Selector {
        client::Selector { socket: self.socket.clone(), device: self.device.clone(), port: self.port }
    }

    /// The flags that chose the port, as a shell reads them, each after a space.
    pub fn as_flags(&self) -> String {
        let socket = self.socket.as_ref().map(|socket| socket.to_string_lossy().into_owned());
        let given = [("-C", self.device.clone()), ("-P", self.port.map(|port| port.to_string())), ("--socket", socket)];
        given
            .into_iter()
            .filter_map(|(flag, value)| Some(format!(" {flag} {}", shlex::try_quote(&value?).ok()?)))
            .collect()
    }

    pub fn m_key(&self) -> u64 {
        self.m_key.unwrap_or(0)
    }

    pub fn patience(&self) -> Patience {
        Patience { timeout: Duration::from_millis(self.timeout.into()), ..Patience::default() }
    }

    pub fn discovery(&self) -> discovery::Options {
        let pace = Pace { patience: self.patience(), m_keys: self.m_key.into_iter().collect(), ..Pace::default() };
        discovery::Options { pace, ..Default::default() }
    }

    /// Discovers the fabric, showing progress on a terminal.
    pub fn discover(&self, port: &mut dyn MadPort) -> Result<Discovered, discovery::Error> {
        let progress = Progress::counting("discovering", "nodes");
        discovery::discover(port, &self.discovery(), |nodes| progress.set(nodes))
    }
}
