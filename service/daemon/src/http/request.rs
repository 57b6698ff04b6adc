//! What a client asks for, and the response that it gets.

use std::sync::Arc;
use std::time::Duration;

use httparse::Status;

use super::format::{Encoding, Format};

pub(super) const LONGEST_REQUEST: usize = 8192;
const MOST_HEADERS: usize = 128;
const TIMEOUT_HEADER: &str = "X-Prometheus-Scrape-Timeout-Seconds";

/// A request for the metrics.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Wish {
    /// How long the scraper will wait, if it says.
    pub timeout: Option<Duration>,
    pub encoding: Encoding,
}

/// What the head of a request asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    Metrics(Wish),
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
            Ok(_) => Self::Metrics(Wish::of(request.headers)),
        })
    }

    /// The head and the body of the response. `metrics` gives `None` if it has failed.
    pub fn respond(self, metrics: impl FnOnce(Wish) -> Option<Arc<[u8]>>) -> (String, Arc<[u8]>) {
        let plain = |status, text: &str| (status, "text/plain", "", Arc::from(text.as_bytes()));
        let (status, kind, compression, body) = match self {
            Self::Metrics(wish @ Wish { encoding: Encoding { format, gzip }, .. }) => match metrics(wish) {
                Some(body) => {
                    ("200 OK", format.content_type(), if gzip { "Content-Encoding: gzip\r\n" } else { "" }, body)
                }
                None => plain("500 Internal Server Error", "The metrics could not be made.\n"),
            },
            Self::OtherPath => plain("404 Not Found", "The metrics are at /metrics.\n"),
            Self::OtherMethod => plain("405 Method Not Allowed", ""),
            Self::Malformed => plain("400 Bad Request", ""),
            Self::TooLong => plain("431 Request Header Fields Too Large", ""),
        };
        let head = format!(
            "HTTP/1.1 {status}\r\nContent-Type: {kind}\r\n{compression}Content-Length: {}\r\n\
             Vary: Accept, Accept-Encoding\r\nAllow: GET\r\nConnection: close\r\n\r\n",
            body.len()
        );
        (head, body)
    }
}

impl Wish {
    fn of(headers: &[httparse::Header]) -> Self {
        let values = |name: &'static str| {
            let named = headers.iter().filter(move |header| header.name.eq_ignore_ascii_case(name));
            named.filter_map(|header| str::from_utf8(header.value).ok())
        };
        let weight = |name, choice| values(name).map(|list| weight(list, choice)).fold(0.0, f32::max);
        let open_metrics = weight("Accept", "application/openmetrics-text");
        let prefers_open_metrics = open_metrics > 0.0 && open_metrics >= weight("Accept", "text/plain");
        let format = if prefers_open_metrics { Format::OpenMetrics } else { Format::Classic };
        Self {
            timeout: values(TIMEOUT_HEADER).find_map(|value| Duration::try_from_secs_f64(value.parse().ok()?).ok()),
            encoding: Encoding { format, gzip: weight("Accept-Encoding", "gzip") > 0.0 },
        }
    }
}

/// The `q` that a list such as `gzip;q=0.5, br` gives to a choice, or 0 if it does not name it (RFC 9110, 12.4.2).
fn weight(list: &str, choice: &str) -> f32 {
    let weights = list.split(',').filter_map(|item| {
        let mut parts = item.split(';').map(str::trim);
        parts.next().filter(|name| name.eq_ignore_ascii_case(choice))?;
        parts.find_map(|part| part.strip_prefix(['q', 'Q'])?.strip_prefix('=')).map_or(Some(1.0), |q| q.parse().ok())
    });
    weights.fold(0.0, f32::max)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_judged_once_its_head_is_whole() {
        let whole = b"GET /metrics?a=b HTTP/1.1\r\nx-prometheus-scrape-timeout-seconds:  1.5 \r\n\r\n";
        assert!((0..whole.len()).all(|length| Request::parse(&whole[..length]).is_none()));
        let timeout = Some(Duration::from_millis(1500));
        assert_eq!(Request::parse(whole), Some(Request::Metrics(Wish { timeout, ..Wish::default() })));
        assert_eq!(Request::parse(b"GET /metrics HTTP/1.0\n\n"), Some(Request::Metrics(Wish::default())));
        assert_eq!(Request::parse(b"POST /metrics HTTP/1.1\r\n\r\n"), Some(Request::OtherMethod));
        assert_eq!(Request::parse(b"GET /metrics HTTP/1.1\r\nno colon\r\n\r\n"), Some(Request::Malformed));
    }

    #[test]
    fn the_client_chooses_the_encoding() {
        for (headers, format, gzip) in [
            ("Accept: */*", Format::Classic, false),
            (
                "Accept: application/openmetrics-text;version=1.0.0,text/plain;version=0.0.4;q=0.5\nAccept-Encoding: gzip",
                Format::OpenMetrics,
                true,
            ),
            (
                "accept: application/openmetrics-text; q=0.2, text/plain\naccept-encoding: br, GZIP",
                Format::Classic,
                true,
            ),
            ("Accept: application/openmetrics-text;q=0\nAccept-Encoding: gzip;q=0", Format::Classic, false),
        ] {
            let wish = Wish { timeout: None, encoding: Encoding { format, gzip } };
            let request = Request::parse(format!("GET /metrics HTTP/1.1\n{headers}\n\n").as_bytes());
            assert_eq!(request, Some(Request::Metrics(wish)), "{headers}");
        }
    }
}
