//! Our `saquery` beside the stock one.

use serde_json::{Value, json};
use support::{Run, Served};

use crate::harness::guid;
use crate::served::{Manager, Subnet};

/// Each of these prints something.
const QUERIES: &str = "\
    ;-N;-N host-1;-D;--list;-L host-1;-l host-1;-G leaf-2;-O 3;-c;CPI;-s;-g;-m;-m 0xc001;-x;-x 3;-S;-I;-p;
    nr 3;NodeRecord leaf-1;host-3;4;PIR;PIR leaf-1/2;PIR host-3/1/128;PIR 3//0x80;-K --smkey 1 PIR 3;
    SL2VL leaf-1;SL2VL leaf-1/1/2;SL2VL leaf-1//2;VLAR host-3;VLAR leaf-1/2/1;--smkey 1 PKTR;--smkey 1 PKTR leaf-1/1/0;
    LR;LR leaf-1/5;LR leaf-1 spine-1;LR leaf-1/1 host-1/1;SR;-K SR;-K --smkey 1 SR;IIR;-K --smkey 1 IIR;
    LFTR;LFTR leaf-1/0;MFTR;MFTR leaf-1/0/0;GIR;GIR host-3/1;SWIR;SWIR spine-2;MCMR;--smkey 1 MCMR;--smkey 1 -m;
    --smkey 1 -m 0xc001;MCMR --mlid 0xc000 -M 0x84 -R 0x83 --pkey 0xffff -q 0xb1b --sl 0 --scope 2;
    --smkey 1 MCMR --mgid ff12::1 -J 1 -X 0 -H 0;--src-to-dst host-3:host-9;--src-to-dst 3:;--src-to-dst :leaf-1;
    PR --slid 3 --dlid 4 -M 0x44 -R 0x47 --pkt_lifetime 0x45 -r 1 -n 1 --sl 2 -Q 3 --service_id 9 --pkey 0xffff;
    -p --dgid ff12::1;--node-name-map names -D;--node-name-map names -L renamed;--node-name-map names --smkey 1 -m";

/// Each of these prints nothing, and ends with this status.
const EMPTY: [(&str, i32); 14] = [
    ("-L nobody", 0),
    ("NR 999", 0),
    ("-p --slid 999", 0),
    ("MCMR --mlid 0xc009", 0),
    ("NR nobody", 64),
    ("NR 0", 22),
    ("PIR /1", 22),
    ("IIR nonsense", 22),
    ("PKTR", 5),
    ("-p -M 0x8f", 5),
    ("-t 100 --smkey 2 -c", 110),
    ("-L", 2),
    ("-O 0", 2),
    ("--src-to-dst 3", 2),
];

fn agrees_with_stock(manager: Manager) {
    let topology = crate::harness::demo();
    let names = format!("{:#x} \"renamed\"\n", topology[topology.find("host-3").unwrap()].guid);
    let subnet = Subnet::start(manager, &["-Q", "-s", "0"], &[("names", &names)]);
    subnet.populate();
    let [a, b] = ["host-3", "host-9"].map(|name| mad::sa::Gid::new(0xfe80 << 48, guid(name)));
    let by_guid = format!("-U {:#x};--sgid-to-dgid {a}-{b};-p --sgid {a};IIR {a};MCMR --gid {b};SMIR", a.guid());
    let mut faults = Vec::new();
    for query in QUERIES.split(';').chain(by_guid.split(';')) {
        // A manager may still be writing tables, and counts its own activity.
        let alike = (0..5).find_map(|tries| {
            let [stock, ours] = [true, false].map(|stock| subnet.saquery(stock, query).ok());
            (stock == ours || tries == 4).then_some((stock, ours))
        });
        let (stock, ours) = alike.unwrap();
        if stock.is_empty() || ours != stock {
            let first = stock.lines().zip(ours.lines()).find(|(stock, ours)| stock != ours);
            faults.push(format!(
                "saquery {query}: {} bytes from stock, {} from ours; {first:?}",
                stock.len(),
                ours.len()
            ));
        }
    }
    for (query, status) in EMPTY {
        for stock in [true, false] {
            let ran = subnet.saquery(stock, query);
            if (ran.status, &*ran.stdout, ran.stderr.is_empty()) != (Some(status), "", status == 0) {
                faults.push(format!("saquery {query}, stock: {stock}: {ran:?}"));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn output_and_status_are_the_stock_tools_on_our_sa() {
    if support::have(&["saquery"]) {
        agrees_with_stock(Manager::Ours);
    }
}

#[test]
fn output_and_status_are_the_stock_tools_on_opensm() {
    if support::have(&["saquery", "opensm"]) {
        agrees_with_stock(Manager::OpenSm);
    }
}

#[test]
fn json_has_whole_records_and_hides_keys() {
    let mut subnet = Subnet::start(Manager::Ours, &["-F", "keyed.conf"], &[("keyed.conf", "sa_key 0x99\n")]);
    subnet.populate();
    let records = |query: &str| -> Value {
        serde_json::from_str::<Value>(&subnet.saquery(false, &format!("--json {query}")).ok()).unwrap()["records"]
            .take()
    };
    let node = &records("-l host-3")[0];
    assert_eq!(node["info"]["port_guid"], format!("{:#018x}", guid("host-3")));
    assert_eq!(node["description"], "host-3");
    let path = &records("--src-to-dst host-3:host-9")[0];
    assert_eq!([&path["slid"], &path["mtu"], &path["reversible"]], [&node["lid"], &json!(5), &json!(true)]);
    assert_eq!(records("--smkey 0x99 SR")[0]["key"], Value::Null);
    assert_eq!(records("--smkey 0x99 -K SR")[0]["key"], format!("0x{}", "a5".repeat(16)));
    assert_eq!(records("--smkey 0x99 -m 0xc000")[0]["description"], "host-3");
    assert_eq!(records("NR 999"), json!([]));
    for name in ["CPI", "SL2VL", "PKTR", "VLAR", "LR", "MCMR", "LFTR", "MFTR", "GIR", "SWIR", "SMIR", "IIR", "PIR"] {
        let first = records(&format!("-K --smkey 0x99 {name}"))[0].take();
        assert!(first.is_object() && !first.to_string().contains("null"), "{name}: {first}");
    }

    subnet.stop_manager();
    let failed = subnet.saquery(false, "--json -t 50").exits(110).stdout;
    assert!(serde_json::from_str::<Value>(&failed).unwrap()["error"].is_string());
}

#[test]
fn without_a_manager_it_fails_as_stock_does() {
    let served = Served::qpzero(&["sim", "demo"]);
    assert!(served.ours(&["saquery"]).run().exits(255).stderr.contains("no subnet manager"));
    if support::have(&["saquery"]) {
        assert_eq!(served.stock(&["saquery"]).run().exits(255).stdout, "");
    }
}
