//! As much HTTP as a scrape needs: one GET on each connection.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::clients::{Client, Clients, cut_off};
use super::metrics::CONTENT_TYPE;

/// A response is written in pieces, so that a slow reader can be told from one that has stopped.
const PIECE: usize = 64 << 10;
const LONGEST_REQUEST: usize = 8192;
const TOO_LONG: &str = "HTTP/1.1 431 Request Header Fields Too Large\r\nConnection: close\r\n\r\n";
/// The time that a client has to send its request, and to take the response.
const REQUEST_TIME: Duration = Duration::from_secs(5);
const RESPONSE_TIME: Duration = Duration::from_secs(60);

/// Never returns. `metrics` is told how long the scraper will wait, if it says.
pub fn serve(listener: &TcpListener, metrics: &(impl Fn(Option<Duration>) -> Arc<str> + Sync)) {
    let clients = Clients::default();
    std::thread::scope(|scope| {
        for stream in listener.incoming() {
            let Ok(stream) = stream.inspect_err(|_| std::thread::sleep(Duration::from_millis(100))) else { continue };
            let Some(client) = clients.admit(stream) else { continue };
            // A client that fails harms only itself.
            _ = std::thread::Builder::new().spawn_scoped(scope, move || _ = answer(&client, metrics));
        }
    });
}

fn time_left(deadline: Instant) -> io::Result<Option<Duration>> {
    deadline.checked_duration_since(Instant::now()).map(Some).ok_or(io::ErrorKind::TimedOut.into())
}

/// `None` if it is too long.
fn read_head(mut stream: &TcpStream) -> io::Result<Option<String>> {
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

fn answer(client: &Client, metrics: &impl Fn(Option<Duration>) -> Arc<str>) -> io::Result<()> {
    let head = read_head(&client.stream)?;
    client.waits_for_us();
    let (head, body) = head.map_or_else(|| (TOO_LONG.into(), "".into()), |head| respond(&head, metrics));
    client.starts_on(&body);
    let (mut stream, deadline) = (&*client.stream, Instant::now() + RESPONSE_TIME);
    let mut pieces = [head.as_bytes()].into_iter().chain(body.as_bytes().chunks(PIECE));
    let sent = pieces.try_for_each(|mut rest| {
        while !rest.is_empty() {
            stream.set_write_timeout(time_left(deadline)?)?;
            rest = &rest[stream.write(rest)?..];
        }
        client.made_progress();
        Ok(())
    });
    sent.inspect_err(|_| cut_off(stream))
}

#[cfg(test)]
mod tests {
    use std::sync::{Mutex, Weak, mpsc};

    use super::*;

    #[test]
    fn clients_that_stop_reading_hold_few_responses_and_block_nobody() {
        // More than the kernel buffers for a connection.
        const LENGTH: usize = 16 << 20;
        static BODIES: Mutex<Vec<Weak<str>>> = Mutex::new(Vec::new());
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, (made, is_made)) = (listener.local_addr().unwrap(), mpsc::channel());
        let metrics = move |_| {
            let body = Arc::<str>::from("x".repeat(LENGTH));
            let mut bodies = BODIES.lock().unwrap();
            bodies.retain(|body| body.strong_count() > 0);
            bodies.push(Arc::downgrade(&body));
            _ = made.send(());
            body
        };
        std::thread::spawn(move || serve(&listener, &metrics));
        let ask = || {
            let mut stream = TcpStream::connect(address).unwrap();
            stream.write_all(b"GET /metrics HTTP/1.1\r\n\r\n").unwrap();
            is_made.recv_timeout(RESPONSE_TIME / 2).expect("no client waits for those that have stalled");
            stream
        };
        let _mute: Vec<_> = (0..100).map(|_| TcpStream::connect(address).unwrap()).collect();
        let _stalled: Vec<_> = (0..20).map(|_| ask()).collect();
        assert!(io::copy(&mut ask(), &mut io::sink()).unwrap() > LENGTH as u64);
        let is_bounded = (0..300).any(|_| {
            std::thread::sleep(Duration::from_millis(100));
            BODIES.lock().unwrap().iter().filter(|body| body.strong_count() > 0).count() <= 3
        });
        assert!(is_bounded);
    }
}
