//! Names the nodes around the switch that our port is cabled to, with all the questions in flight at once.

use std::collections::HashMap;
use std::time::Duration;

use qpzero::{Address, Event, Mad, Port, Selector};

const GET: u8 = 0x01;
const NODE_DESCRIPTION: u16 = 0x0010;

fn main() -> Result<(), qpzero::Error> {
    let mut port = Port::open(&Selector::new())?;
    // A switch is its own first hop.
    let to_switch: Vec<u8> = Some(port.status()?.number).into_iter().filter(|number| *number != 0).collect();
    let mut asked = HashMap::new();
    for exit in 1..=36 {
        let path = [&to_switch[..], &[exit]].concat();
        asked.insert(port.request(&Address::directed(), &Mad::directed(&path, GET, NODE_DESCRIPTION, 0)?)?, exit);
    }
    while !asked.is_empty() {
        match port.receive(Duration::from_secs(10))? {
            Some(Event::Response { id, mad, .. }) => {
                let name = String::from_utf8_lossy(mad.data());
                println!("port {}: {:?}", asked.remove(&id).unwrap_or(0), name.trim_end_matches('\0'));
            }
            Some(Event::TimedOut { id, .. }) => drop(asked.remove(&id)),
            _ => {}
        }
    }
    Ok(())
}
