//! The coding of messages, and descriptors on a real socket.

use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use mad::{Address, DeviceStatus, NodeKind, PortStatus, Rate, Speed, Width};
use qpzero_protocol::*;
use rustix::io::{FdFlags, fcntl_getfd};

fn frame_of(message: &impl ToFrame) -> Vec<u8> {
    let mut frame = Vec::new();
    message.write(&mut frame);
    frame
}

/// The bytes follow postcard's wire format: variants, lengths and integers wider than a byte are LEB128.
#[test]
fn a_send_has_the_documented_bytes() {
    let to = Address { sl: 3, ..Address::qp1(0x102) };
    let request = Request::Send { agent: 5, to, timeout_us: 1000, retries: 2, mad: &[0xaa, 0xbb] };
    let expected: [&[u8]; 4] = [
        &[21, 0, 0, 0, 0, 6, 5],
        &[0x82, 2, 1, 0x80, 0x80, 0x84, 0x80, 8, 3, 0, 0, 0],
        &[0xe8, 7, 2],
        &[2, 0xaa, 0xbb],
    ];
    let frame = frame_of(&request);
    assert_eq!((VERSION, &frame), (4, &expected.concat()), "other bytes need another version");
    assert_eq!(Request::read(first_frame(&frame).unwrap().unwrap()), Some(request));
}

#[test]
fn a_frame_that_is_cut_or_has_more_than_its_message_is_never_read() {
    let port = PortStatus { rate: Some(Rate::new(Width::X4, Speed::Fdr10)), pkeys: vec![0xffff], ..Default::default() };
    let (name, [model, firmware_version, hardware_version]) = ("mlx4_0".into(), ["a", "b", "c"].map(String::from));
    let (kind, node_guid, system_guid, ports) = (NodeKind::Switch, u64::MAX, 2, vec![port]);
    let device = DeviceStatus { name, kind, model, firmware_version, hardware_version, node_guid, system_guid, ports };
    let reply = Reply::Port { device, port: 1, session: 9 };
    let frame = frame_of(&reply);
    assert_eq!(Reply::read(&frame[4..]), Some(reply));
    for length in 0..frame.len() {
        assert_eq!(first_frame(&frame[..length]), Ok(None));
        assert_eq!(Reply::read(frame.get(4..length).unwrap_or_default()), None);
    }
    assert_eq!(Reply::read(&[&frame[4..], &[0]].concat()), None);
    assert_eq!(first_frame(&[0xff; 4]), Err(FrameError::TooLong));
}

#[test]
fn only_a_hello_of_this_version_is_read() {
    let mut frame = frame_of(&Hello { host: "h" });
    assert_eq!(frame, [&b"\x0c\0\0\0\0qpzero"[..], &VERSION.to_le_bytes(), b"h"].concat());
    assert_eq!(Hello::read(&frame[4..]), Some(Hello { host: "h" }));
    frame[11] += 1;
    assert_eq!(Hello::read(&frame[4..]), None);
}

#[test]
fn a_refusal_never_has_an_errno_that_means_success() {
    assert_eq!([22, 0, -1, 256].map(|errno| Refusal::new(errno, "").errno()), [22, 5, 5, 5]);
    assert_eq!(Reply::read(&[0, 1, 22, 0]), Some(Reply::Refused(Refusal::new(22, ""))));
    assert_eq!(Reply::read(&[0, 1, 0, 0]), None);
}

/// Descriptors from which the bytes `marks` can be read, one from each.
fn marked(marks: std::ops::Range<u8>) -> Descriptors {
    let pipe = |mark| {
        let (reader, mut writer) = std::io::pipe().unwrap();
        writer.write_all(&[mark]).unwrap();
        OwnedFd::from(reader)
    };
    marks.map(pipe).collect()
}

fn marks_of(descriptors: Descriptors) -> Vec<u8> {
    let mark = |descriptor: OwnedFd| {
        assert!(fcntl_getfd(&descriptor).unwrap().contains(FdFlags::CLOEXEC));
        let mut mark = [0];
        std::fs::File::from(descriptor).read_exact(&mut mark).unwrap();
        mark[0]
    };
    descriptors.into_iter().map(mark).collect()
}

#[test]
fn descriptors_stay_with_their_frames_however_the_stream_is_cut() {
    let (near, far) = UnixStream::pair().unwrap();
    near.set_nonblocking(true).and(far.set_nonblocking(true)).unwrap();
    let (mut writer, mut reader, mut scratch) = (FrameWriter::default(), FrameReader::default(), Scratch::default());
    // The long ones fit neither the socket nor one read.
    let frames = [(9, 0..0), (9, 0..8), (1 << 20, 8..16), (0, 16..24), (70_000, 0..0), (9, 24..25), (9, 0..0)];
    for (length, marks) in frames.clone() {
        let delivery = Reply::Delivery { agent: 0, timed_out: false, peer: Address::DIRECTED, mad: &vec![7; length] };
        writer.push_with(&delivery, marked(marks));
    }
    for (length, marks) in frames {
        while reader.peek().unwrap().is_none() {
            writer.write_to(&near).unwrap();
            assert!(reader.read_from(&far, &mut scratch).unwrap());
        }
        let reply = Reply::read(reader.peek().unwrap().unwrap());
        assert!(matches!(reply, Some(Reply::Delivery { mad, .. }) if mad == vec![7; length]));
        assert_eq!(marks_of(reader.pop()), Vec::from_iter(marks));
    }
    assert_eq!((writer.descriptors_held(), reader.descriptors_held()), (0, 0));
}

#[test]
fn a_blocking_reader_takes_one_frame_with_its_descriptors() {
    let (mut near, far) = UnixStream::pair().unwrap();
    let mut writer = FrameWriter::default();
    let frames = [(Reply::Done, 0..0), (Reply::Agent(1), 0..2), (Reply::Word(2), 2..3)];
    frames.iter().for_each(|(reply, marks)| writer.push_with(reply, marked(marks.clone())));
    assert!(writer.write_to(&near).unwrap());
    for (reply, marks) in frames {
        let (body, descriptors) = read_one_frame(&far).unwrap();
        assert_eq!((Reply::read(&body), marks_of(descriptors)), (Some(reply), marks.collect()));
    }
    // It counts a descriptor, and brings none.
    near.write_all(&[2, 0, 0, 0, 1, 0]).unwrap();
    assert_eq!(read_one_frame(&far).unwrap_err().to_string(), FrameError::Descriptors.to_string());
}
