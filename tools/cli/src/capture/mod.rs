//! `qpzero capture`: the MADs that pass the service's ports, as a pcap file.

mod pcap;

use std::io::{BufWriter, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use daemon::signals::Signals;
use fabric::store;
use mad::Time;

use crate::exit::FOUND_A_PROBLEM;

/// How soon a signal is noticed, and a live reader sees a MAD.
const PAUSE: Duration = Duration::from_millis(100);

/// Write the MADs of the service or the simulator to a pcap file for Wireshark
#[derive(clap::Args)]
pub struct Args {
    /// The file to write, or - for standard output
    #[arg(default_value = "-")]
    file: PathBuf,
    /// Stop after this many MADs
    #[arg(short, long, value_name = "N")]
    count: Option<u64>,
    /// Stop after this many seconds
    #[arg(short, long, value_name = "SECONDS")]
    duration: Option<u64>,
    /// The service's socket [default: $QPZERO_SOCKET, else the system's]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let to_stdout = args.file.as_os_str() == "-";
    ensure!(!to_stdout || !std::io::stdout().is_terminal(), "a pcap is not for a terminal; name a file, or use a pipe");
    let mut client = client::service(args.socket.as_deref())?
        .context("no service runs; start `qpzero up` or `qpzero sim`, and name its socket with --socket")?;
    client.start_capture()?;
    let signals = Signals::catch(|| {})?;
    // MADs carry management keys.
    let mut out: BufWriter<Box<dyn Write>> = BufWriter::new(if to_stdout {
        store::keep_private(std::io::stdout()).context("cannot write the output")?;
        Box::new(std::io::stdout())
    } else {
        Box::new(store::create_private(&args.file).with_context(|| format!("cannot write {}", args.file.display()))?)
    });
    pcap::write_header(&mut out)?;
    tracing::info!("capturing");

    let mut end = args.duration.map_or(Time::NEVER, |seconds| Time::now() + Duration::from_secs(seconds));
    let (mut written, mut missed) = (0, 0);
    while args.count.is_none_or(|count| written < count) && Time::now() < end {
        if signals.stop_requested() {
            // What passed before the signal may still be on its way to us.
            end = end.min(Time::now() + 2 * PAUSE);
        }
        match client.next_captured(end.min(Time::now() + PAUSE)) {
            Ok(Some(captured)) => {
                pcap::write_record(&mut out, &captured)?;
                (written, missed) = (written + 1, missed + u64::from(captured.missed));
            }
            Ok(None) => out.flush()?,
            Err(error) => {
                out.flush()?;
                // The error is made text: as a cause, a broken pipe would be taken for that of standard output, and hidden.
                bail!("the capture ends after {written} MADs, because the service has gone: {error}");
            }
        }
    }
    out.flush()?;
    tracing::info!("captured {written} MADs");
    if missed > 0 {
        tracing::warn!("missed {missed} MADs; write to a faster file or reader");
        return Ok(ExitCode::from(FOUND_A_PROBLEM));
    }
    Ok(ExitCode::SUCCESS)
}
