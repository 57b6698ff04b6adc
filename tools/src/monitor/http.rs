//! As much HTTP as a scrape needs: one GET on each connection.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::metrics::CONTENT_TYPE;

const WORKERS: usize = 16;
const LONGEST_REQUEST: usize = 8192;
const TOO_LONG: &str = "HTTP/1.1 431 Request Header Fields Too Large\r\nConnection: close\r\n\r\n";
/// The time that a client has to send its request, and to take the response.
const REQUEST_TIME: Duration = Duration::from_secs(5);
const RESPONSE_TIME: Duration = Duration::from_secs(60);

/// Never returns. `metrics` is told how long the scraper will wait, if it says.
pub fn serve(listener: &TcpListener, metrics: &(impl Fn(Option<Duration>) -> Arc<str> + Sync)) {
    let work = || {
        loop {
            match listener.accept() {
                // A client that fails harms only itself.
                Ok((stream, _)) => _ = answer(stream, metrics),
                Err(_) => std::thread::sleep(Duration::from_millis(100)),
            }
        }
    };
    std::thread::scope(|scope| (0..WORKERS).for_each(|_| _ = scope.spawn(work)));
}

fn time_left(deadline: Instant) -> io::Result<Option<Duration>> {
    deadline.checked_duration_since(Instant::now()).map(Some).ok_or(io::ErrorKind::TimedOut.into())
}

/// `None` if it is too long.
fn read_head(stream: &mut TcpStream) -> io::Result<Option<String>> {
    let (mut head, mut length, deadline) = ([0; LONGEST_REQUEST], 0, Instant::now() + REQUEST_TIME);
    loop {
        let text = String::from_utf8_lossy(&head[..length]);
        if text.contains("\n\r\n") || text.contains("\n\n") {
            return Ok(Some(text.into()));
        }
        if length == LONGEST_REQUEST {
            return Ok(None);
        }
        stream.set_read_timeout(time_left(deadline)?)?;
        length += match stream.read(&mut head[length..])? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            read => read,
        };
    }
}

/// The head and the body of the response to a request's head.
pub fn respond(head: &str, metrics: &impl Fn(Option<Duration>) -> Arc<str>) -> (String, Arc<str>) {
    let mut words = head.split_whitespace();
    let (method, path) = (words.next(), words.next().and_then(|target| target.split('?').next()));
    let patience = head.lines().filter_map(|line| line.split_once(':')).find_map(|(name, value)| {
        name.eq_ignore_ascii_case("X-Prometheus-Scrape-Timeout-Seconds")
            .then(|| crate::reach::seconds(value.trim()).ok())?
    });
    let (status, kind, body) = match (method, path) {
        (Some("GET"), Some("/metrics")) => ("200 OK", CONTENT_TYPE, metrics(patience)),
        (Some("GET"), _) => ("404 Not Found", "text/plain", "The metrics are at /metrics.\n".into()),
        _ => ("405 Method Not Allowed", "text/plain", "".into()),
    };
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {}\r\nAllow: GET\r\nConnection: close\r\n\r\n",
        body.len()
    );
    (head, body)
}

fn answer(mut stream: TcpStream, metrics: &impl Fn(Option<Duration>) -> Arc<str>) -> io::Result<()> {
    let (head, body) = match read_head(&mut stream)? {
        Some(head) => respond(&head, metrics),
        None => (TOO_LONG.into(), "".into()),
    };
    let deadline = Instant::now() + RESPONSE_TIME;
    for mut rest in [head.as_bytes(), body.as_bytes()] {
        while !rest.is_empty() {
            stream.set_write_timeout(time_left(deadline)?)?;
            rest = &rest[stream.write(rest)?..];
        }
    }
    Ok(())
}
