//! Root GUID files and dumps of tables.

use qpzero_routing::{TableDump, read_guids};

use super::*;

#[test]
fn root_files_allow_comments_and_name_their_faults() {
    let guids = read_guids("f", "# roots\r\n 0x0002C90300000001 spine-1\r\n\r\n0002090300000002#two\r\n");
    assert_eq!(guids.unwrap(), [0x2c90300000001, 0x2090300000002]);
    assert!(read_guids("f", "0x1\nspine-2").unwrap_err().to_string().starts_with("f:2: \"spine-2\" is not a GUID"));
}

#[test]
fn each_tools_dump_gives_the_same_tables() {
    let topology = addressed("torus:1,hosts=1");
    let switch = topology.find("switch-1").unwrap();
    for text in [
        "Unicast lids [0x0-0x2] of switch Lid 2 guid 0x0200000000200000 (a guid 0x5):\n  Lid  Out   Destination\n\
         0x0001 001 : (Channel Adapter portguid 0x0200000000100001: 'h')\n0x0002 000 : (Switch portguid 0x0200000000200000: 's')\n",
        "$ dump_fts -n\r\n\x1b[0mUnicast lids [0x0-0x2] of switch DR path slid 0; dlid 0; 0,1 guid 0x0200000000200000 (s):\r\n\
         0x0001 001 \r\n0x0002 000 \r\nMulticast mlids [0xc000-0xc3ff] of switch Lid 2 guid 0x0200000000200000 (s):\r\n0xc000 x\r\n",
        "Unicast lids [0-9] of switch Lid 9 guid 0x0200000000200000 ('s'):\n\
         0x0001 000 # Switch portguid 0x0200000000200000: 's'\n0x0009 001 # Channel Adapter portguid 0x0200000000100001: 'h'\n",
    ] {
        assert_eq!(TableDump::parse("f", text).unwrap().tables(&topology).table(switch), [255, 1, 0], "{text}");
    }
}

#[test]
fn faulty_dumps_name_the_line() {
    let heading = "Unicast lids [0-2] of switch Lid 2 guid 0x20 (s):\n";
    for (text, expected) in [
        ("0x0001 001".to_owned(), "f:1: this entry follows no"),
        ("Unicast lids [0-2] of switch Lid 2".into(), "f:1: this heading lacks"),
        (format!("{heading}0xc000 001"), "f:2: \"0xc000\" is not a unicast LID"),
        (format!("{heading}0x0001 300"), "f:2: expected a port number"),
    ] {
        assert!(TableDump::parse("f", &text).unwrap_err().to_string().starts_with(expected), "{text}");
    }
}
