//! A vendor class served on one port and called from another, with a message that needs RMPP.
//!
//! Without arguments it serves, and prints its LID. With that LID as its argument it calls.

use std::error::Error;
use std::time::Duration;

use qpzero::{Address, Class, Event, Mad, Port, Selector};

const SET: u8 = 0x02;

fn main() -> Result<(), Box<dyn Error>> {
    let class = Class::new(0x40, 1).with_oui(0x00_1405);
    let mut port = Port::open(&Selector::new())?;
    let Some(lid) = std::env::args().nth(1) else {
        port.serve(class, &[SET])?;
        println!("serving on LID {}", port.status()?.lid);
        loop {
            if let Some(Event::Request { from, mad, .. }) = port.receive(Duration::from_secs(60))? {
                port.send(&from, &mad.into_response(0))?;
            }
        }
    };
    let text = "the quick brown fox ".repeat(1000);
    port.request(&Address::from_lid(lid.parse()?), &Mad::new(class, SET, 0x10, 0).with_data(text.as_bytes())?)?;
    match port.receive(Duration::from_secs(30))? {
        Some(Event::Response { mad, .. }) if mad.data() == text.as_bytes() => {
            println!("{} bytes came back", text.len())
        }
        other => return Err(format!("no echo: {other:?}").into()),
    }
    Ok(())
}
