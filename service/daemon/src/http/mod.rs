//! Serves Prometheus metrics, with as much HTTP as a scrape needs: one GET on each connection.
//!
//! `httparse` reads the requests, but the connections are ours, because we must be able to cut one off.
//! `tiny_http` hides its sockets, and limits neither their number, their time nor the length of a request.

mod clients;
mod format;
mod request;

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, mpsc};
use std::thread::Builder;
use std::time::{Duration, Instant};

use prometheus_client::registry::Registry;

use self::clients::{Client, Clients, cut_off};
pub use self::format::{Encoding, Format, label_value, open_metrics};
use self::request::LONGEST_REQUEST;
pub use self::request::{Request, Wish};

/// A response is written in pieces, so that a slow reader can be told from one that has stopped.
const PIECE: usize = 64 << 10;
/// The time that a client has to send its request, and to take the response.
const REQUEST_TIME: Duration = Duration::from_secs(5);
const RESPONSE_TIME: Duration = Duration::from_secs(60);

/// When a scraper asked, and how long it will wait, if it says.
#[derive(Clone, Copy, Debug)]
pub struct Demand {
    pub since: Instant,
    pub timeout: Option<Duration>,
}

/// A client that waits for the metrics. No more wait than there are clients.
struct Waiter {
    demand: Demand,
    encoding: Encoding,
    reply: mpsc::Sender<Option<Arc<[u8]>>>,
}

/// Serves a registry at `/metrics`, on threads that last as long as the process.
pub fn serve_registry(listener: TcpListener, registry: Registry) -> io::Result<()> {
    serve(listener, move |_| open_metrics(&registry))
}

/// Like [`serve_registry`], for metrics that are read on demand. `read` gives [`open_metrics`] text.
pub fn serve(listener: TcpListener, read: impl FnMut(Demand) -> Option<String> + Send + 'static) -> io::Result<()> {
    let (queue, waiters) = mpsc::channel();
    Builder::new().name("metrics".into()).spawn(move || make_bodies(read, &waiters))?;
    let metrics = move |Wish { timeout, encoding }| {
        let (reply, body) = mpsc::channel();
        queue.send(Waiter { demand: Demand { since: Instant::now(), timeout }, encoding, reply }).ok()?;
        body.recv().ok()?
    };
    Builder::new().name("http".into()).spawn(move || accept(&listener, &metrics)).map(drop)
}

/// Scrapes that overlap share one reading, so that many scrapers cost no more than one. One thread makes all the
/// bodies: the allocator keeps freed memory for each thread, so a thread for each client would hold a body each.
fn make_bodies(mut read: impl FnMut(Demand) -> Option<String>, waiters: &mpsc::Receiver<Waiter>) {
    for first in waiters {
        let (text, mut bodies) = (read(first.demand), HashMap::new());
        let waiting: Vec<_> = [first].into_iter().chain(waiters.try_iter()).collect();
        for Waiter { encoding, reply, .. } in waiting {
            let body = bodies.entry(encoding).or_insert_with(|| encoding.body(text.as_ref()?).ok());
            _ = reply.send(body.clone());
        }
    }
}

/// Never returns.
fn accept(listener: &TcpListener, metrics: &(impl Fn(Wish) -> Option<Arc<[u8]>> + Sync)) {
    let clients = Clients::default();
    std::thread::scope(|scope| {
        for stream in listener.incoming() {
            let Ok(stream) = stream.inspect_err(|_| std::thread::sleep(Duration::from_millis(100))) else { continue };
            let Some(client) = clients.admit(stream) else { continue };
            // A client that fails harms only itself.
            _ = Builder::new().spawn_scoped(scope, move || _ = answer(&client, metrics));
        }
    });
}

fn time_left(deadline: Instant) -> io::Result<Option<Duration>> {
    deadline.checked_duration_since(Instant::now()).map(Some).ok_or(io::ErrorKind::TimedOut.into())
}

fn read_request(mut stream: &TcpStream) -> io::Result<Request> {
    let (mut head, mut length, deadline) = ([0; LONGEST_REQUEST], 0, Instant::now() + REQUEST_TIME);
    loop {
        stream.set_read_timeout(time_left(deadline)?)?;
        length += match stream.read(&mut head[length..])? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            read => read,
        };
        if let Some(request) = Request::parse(&head[..length]) {
            return Ok(request);
        }
    }
}

fn answer(client: &Client, metrics: &impl Fn(Wish) -> Option<Arc<[u8]>>) -> io::Result<()> {
    let request = read_request(&client.stream)?;
    client.waits_for_us();
    let (head, body) = request.respond(metrics);
    client.starts_on(&body);
    let (mut stream, deadline) = (&*client.stream, Instant::now() + RESPONSE_TIME);
    let mut pieces = [head.as_bytes()].into_iter().chain(body.chunks(PIECE));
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
        static BODIES: Mutex<Vec<Weak<[u8]>>> = Mutex::new(Vec::new());
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, (made, is_made)) = (listener.local_addr().unwrap(), mpsc::channel());
        let metrics = move |_| {
            let body = Arc::<[u8]>::from(vec![0; LENGTH]);
            let mut bodies = BODIES.lock().unwrap();
            bodies.retain(|body| body.strong_count() > 0);
            bodies.push(Arc::downgrade(&body));
            _ = made.send(());
            Some(body)
        };
        std::thread::spawn(move || accept(&listener, &metrics));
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
