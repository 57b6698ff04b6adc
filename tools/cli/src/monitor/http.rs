//! As much HTTP as a scrape needs: one GET on each connection.
//!
//! `httparse` reads the requests, but the connections are ours, because we must be able to cut one off.
//! `tiny_http` hides its sockets, and limits neither their number, their time nor the length of a request.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use httparse::Status;

use super::clients::{Client, Clients, cut_off};
use super::metrics::CONTENT_TYPE;
use crate::port_args::seconds;

/// A response is written in pieces, so that a slow reader can be told from one that has stopped.
const PIECE: usize = 64 << 10;
const LONGEST_REQUEST: usize = 8192;
const MOST_HEADERS: usize = 128;
const TIMEOUT_HEADER: &str = "X-Prometheus-Scrape-Timeout-Seconds";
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

/// What the head of a request asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    /// With the time that the scraper will wait, if it says.
    Metrics(Option<Duration>),
    OtherPath,
    OtherMethod,
    Malformed,
    TooLong,
}

impl Request {
    /// `None` if more of the head has to come.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let mut headers = [httparse::EMPTY_HEADER; MOST_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        Some(match request.parse(bytes) {
            Ok(Status::Partial) if bytes.len() < LONGEST_REQUEST => return None,
            Ok(Status::Partial) | Err(httparse::Error::TooManyHeaders) => Self::TooLong,
            _ if request.method != Some("GET") => Self::OtherMethod,
            Err(_) => Self::Malformed,
            Ok(_) if request.path.and_then(|target| target.split('?').next()) != Some("/metrics") => Self::OtherPath,
            Ok(_) => {
                let timeouts = request.headers.iter().filter(|header| header.name.eq_ignore_ascii_case(TIMEOUT_HEADER));
                Self::Metrics(timeouts.filter_map(|header| seconds(str::from_utf8(header.value).ok()?).ok()).next())
            }
        })
    }

    fn read(mut stream: &TcpStream) -> io::Result<Self> {
        let (mut head, mut length, deadline) = ([0; LONGEST_REQUEST], 0, Instant::now() + REQUEST_TIME);
        loop {
            stream.set_read_timeout(time_left(deadline)?)?;
            length += match stream.read(&mut head[length..])? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                read => read,
            };
            if let Some(request) = Self::parse(&head[..length]) {
                return Ok(request);
            }
        }
    }

    /// The head and the body of the response.
    pub fn respond(self, metrics: &impl Fn(Option<Duration>) -> Arc<str>) -> (String, Arc<str>) {
        let (status, kind, body) = match self {
            Self::Metrics(timeout) => ("200 OK", CONTENT_TYPE, metrics(timeout)),
            Self::OtherPath => ("404 Not Found", "text/plain", "The metrics are at /metrics.\n".into()),
            Self::OtherMethod => ("405 Method Not Allowed", "text/plain", "".into()),
            Self::Malformed => ("400 Bad Request", "text/plain", "".into()),
            Self::TooLong => ("431 Request Header Fields Too Large", "text/plain", "".into()),
        };
        let head = format!(
            "HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {}\r\nAllow: GET\r\nConnection: close\r\n\r\n",
            body.len()
        );
        (head, body)
    }
}

fn answer(client: &Client, metrics: &impl Fn(Option<Duration>) -> Arc<str>) -> io::Result<()> {
    let request = Request::read(&client.stream)?;
    client.waits_for_us();
    let (head, body) = request.respond(metrics);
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
    fn a_request_is_judged_once_its_head_is_whole() {
        let whole = b"GET /metrics?a=b HTTP/1.1\r\nx-prometheus-scrape-timeout-seconds:  1.5 \r\n\r\n";
        assert!((0..whole.len()).all(|length| Request::parse(&whole[..length]).is_none()));
        assert_eq!(Request::parse(whole), Some(Request::Metrics(Some(Duration::from_millis(1500)))));
        assert_eq!(Request::parse(b"GET /metrics HTTP/1.0\n\n"), Some(Request::Metrics(None)));
        assert_eq!(Request::parse(b"POST /metrics HTTP/1.1\r\n\r\n"), Some(Request::OtherMethod));
        assert_eq!(Request::parse(b"GET /metrics HTTP/1.1\r\nno colon\r\n\r\n"), Some(Request::Malformed));
    }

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
