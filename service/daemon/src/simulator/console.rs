//! The simulator's console, and the commands that concern it rather than the fabric.

use std::io::{BufRead, ErrorKind, IsTerminal, Read, StdinLock, Write};
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use fabric::text;
use mad::number;
use nix::sys::signal::{SigSet, Signal};
use sim::{Command, Simulator};

/// Scripts that run scripts stop at this depth, which only one that runs itself reaches.
const DEEPEST_SCRIPT: usize = 16;
const LONGEST_LINE: u64 = 4096;

/// The next commands of standard input, or `None` at its end. A line that is too long becomes a comment that says so.
pub fn next_lines(input: &mut StdinLock) -> Option<Vec<String>> {
    let mut line = Vec::new();
    while let Err(error) = input.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line) {
        if error.kind() != ErrorKind::Interrupted && !input.is_terminal() {
            return None;
        }
        std::thread::sleep(Duration::from_millis(500));
    }
    if line.len() as u64 == LONGEST_LINE && !line.ends_with(b"\n") {
        let _ = input.skip_until(b'\n');
        return Some(vec![format!("# a line may have {LONGEST_LINE} bytes; this one is skipped")]);
    }
    (!line.is_empty()).then(|| text::lines(&text::decode(&line)).map(|(_, line)| line.into()).collect())
}

#[derive(PartialEq, Eq)]
pub enum Flow {
    Continue,
    Quit,
}

pub struct Console {
    simulator: Simulator,
    output: Box<dyn Write + Send>,
    #[cfg(target_os = "linux")]
    ibsim: Option<sim::IbsimServer>,
}

impl Console {
    pub fn new(simulator: Simulator, output: Box<dyn Write + Send>) -> Self {
        Self {
            simulator,
            output,
            #[cfg(target_os = "linux")]
            ibsim: None,
        }
    }

    /// Starts serving programs under stock `ibsim-run`.
    #[cfg(target_os = "linux")]
    pub fn serve_ibsim_clients(&mut self, name: &str) -> anyhow::Result<()> {
        let server = sim::IbsimServer::start(&self.simulator, name).with_context(|| {
            format!("cannot serve ibsim-run as {name:?}; if another simulator does, set another IBSIM_SOCKNAME")
        })?;
        self.ibsim = Some(server);
        Ok(())
    }

    /// Says that the fabric is ready, and takes commands on a thread of its own. The end of input stops nothing.
    pub fn start(mut self, read_input: bool, quit: impl FnOnce() + Send + 'static) {
        self.print("Network simulator ready.\n");
        if read_input {
            std::thread::spawn(move || {
                if self.read_commands() == Flow::Quit {
                    quit();
                }
            });
        }
    }

    fn read_commands(&mut self) -> Flow {
        // A background job that reads the terminal is stopped by SIGTTIN. With that blocked, only the read fails.
        let _ = SigSet::from(Signal::SIGTTIN).thread_block();
        let mut input = std::io::stdin().lock();
        loop {
            self.print("sim> ");
            let Some(lines) = next_lines(&mut input) else { return Flow::Continue };
            for line in &lines {
                match self.execute(line, 0) {
                    Ok(Flow::Quit) => return Flow::Quit,
                    Ok(Flow::Continue) => {}
                    Err(error) => self.print(&format!("# {}\n", text::printable(&format!("{error:#}")))),
                }
            }
        }
    }

    /// Errors are ignored: the fabric goes on when nobody reads the console.
    fn print(&mut self, text: &str) {
        let _ = self.output.write_all(text.as_bytes()).and_then(|()| self.output.flush());
    }

    pub fn execute(&mut self, line: &str, depth: usize) -> anyhow::Result<Flow> {
        text::check_decoded(line.split('#').next().unwrap_or_default()).map_err(anyhow::Error::msg)?;
        if let Some(file) = line.strip_prefix('!') {
            return self.run_script(file.trim(), depth);
        }
        let (name, argument) = Command::of_line(line).map_or(("", ""), |(command, rest)| (command.name, rest));
        let argument = argument.split('#').next().unwrap_or_default().trim();
        let printed = match name {
            // Scripts wait for a comment's echo to know that the commands before it are done.
            _ if line.starts_with('#') => format!("{}\n", text::printable(line)),
            "Quit" => {
                self.print("Exiting network simulator.\n");
                return Ok(Flow::Quit);
            }
            "Help" => help(),
            "Wait" => {
                let seconds = argument.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
                std::thread::sleep(seconds.context("expected a number; usage: Wait SECONDS")?);
                String::new()
            }
            "Verbose" => {
                if !argument.is_empty() {
                    let level: u32 = number::decimal(argument).context("expected a number; usage: Verbose [LEVEL]")?;
                    self.simulator.set_verbose(level != 0);
                }
                format!("simulator verbose level is {}\n", u8::from(self.simulator.is_verbose()))
            }
            "Attached" => self.attached().into_iter().map(|line| line + "\n").collect(),
            "X" if number::decimal(argument).is_some_and(|slot| self.disconnect(slot)) => String::new(),
            "X" => bail!("disconnect client: bad clientid {argument}; Attached lists the clients"),
            _ => self.simulator.command(line)?,
        };
        self.print(&printed);
        Ok(Flow::Continue)
    }

    /// As in ibsim, a line that fails is reported and the script goes on.
    fn run_script(&mut self, file: &str, depth: usize) -> anyhow::Result<Flow> {
        if depth == DEEPEST_SCRIPT {
            return Err(anyhow!("scripts are nested {depth} deep; does {file} run itself?"));
        }
        let script = text::read(file, text::LIST).with_context(|| format!("cannot read the script '{file}'"))?;
        for (number, line) in text::lines(&script) {
            match self.execute(line, depth + 1) {
                Ok(Flow::Continue) => {}
                Ok(Flow::Quit) => return Ok(Flow::Quit),
                Err(error) if depth != 0 && line.starts_with('!') => return Err(error),
                Err(error) => self.print(&format!("# {}\n", text::printable(&format!("{file}:{number}: {error:#}")))),
            }
        }
        Ok(Flow::Continue)
    }

    fn attached(&self) -> Vec<String> {
        let ports = self.simulator.attachments().into_iter().map(|port| format!("In use: {port}"));
        #[cfg(target_os = "linux")]
        let ports = self.ibsim.iter().flat_map(sim::IbsimServer::list).chain(ports);
        ports.collect()
    }

    #[cfg(target_os = "linux")]
    fn disconnect(&self, slot: u32) -> bool {
        self.ibsim.as_ref().is_some_and(|server| server.disconnect(slot))
    }

    /// Only Linux has ibsim's sockets, so there is no such client.
    #[cfg(not(target_os = "linux"))]
    fn disconnect(&self, _: u32) -> bool {
        false
    }
}

fn help() -> String {
    let commands = Command::ALL.iter().map(|command| (command.usage(), command.summary));
    let others = [("!FILE".into(), "run the commands in a file"), ("#TEXT".into(), "a comment, which is echoed")];
    let lines: String = commands.chain(others).map(|(usage, summary)| format!("  {usage:<50} {summary}\n")).collect();
    format!("Commands, in any case and abbreviated if you like:\n{lines}")
}
