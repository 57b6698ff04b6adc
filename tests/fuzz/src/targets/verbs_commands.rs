//! The commands that a stock program writes to its verbs device.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use cards::{Model, Profile, Setup};
use control::{Context, Control, ErrorKind, Quotas};
use fabric::NodeId;
use hw::{Dma, UserPages};
use sim::Clock;
use uverbs::abi::*;
use uverbs::{Card, CommandFile, Events, ProgramMemory};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::input::{Input, step};
use crate::lab;

/// The program's memory starts at zero.
const MEMORY: usize = 1 << 20;
const RESPONSE: u64 = 0x1000;
const PROFILES: [&str; 2] = ["connectx3-pro", "connectx4"];

struct Memory(Mutex<Vec<u8>>);

impl Memory {
    fn with(&self, address: u64, length: usize, copy: impl FnOnce(&mut [u8])) -> uverbs::Result<()> {
        let mut all = self.0.lock().unwrap();
        let part =
            all.get_mut(if length == 0 { 0 } else { address as usize }..).and_then(|rest| rest.get_mut(..length));
        part.map(copy).ok_or_else(|| std::io::Error::from_raw_os_error(libc::EFAULT).into())
    }
}

impl ProgramMemory for Memory {
    fn read(&self, address: u64, bytes: &mut [u8]) -> uverbs::Result<()> {
        self.with(address, bytes.len(), |part| bytes.copy_from_slice(part))
    }

    fn write(&self, address: u64, bytes: &[u8]) -> uverbs::Result<()> {
        self.with(address, bytes.len(), |part| part.copy_from_slice(bytes))
    }
}

/// The card gets memory of its own in the place of the program's.
struct LocalCard {
    context: Box<dyn Context>,
    mapped: Mutex<HashMap<u64, Dma>>,
}

impl Card for LocalCard {
    fn control(&self) -> &dyn Control {
        &*self.context
    }

    fn map(&self, pages: &UserPages) -> control::Result<u64> {
        if pages.address + pages.length > MEMORY as u64 {
            return Err(ErrorKind::BadAddress.because("not the program's"));
        }
        let memory = self.context.allocate((pages.offset + pages.length).max(pages.alignment) as usize)?;
        // All ones are an empty ring of any kind.
        memory.write(0, &vec![0xff; memory.size()]);
        let address = memory.address() + pages.offset;
        self.mapped.lock().unwrap().insert(address, memory);
        Ok(address)
    }

    fn unmap(&self, address: u64) -> control::Result<()> {
        self.mapped.lock().unwrap().remove(&address).expect("it was mapped");
        Ok(())
    }

    fn install_doorbells(&self, _: u32) -> control::Result<()> {
        Ok(())
    }
}

/// Each step is a command. One that fails must leave nothing pinned, and none may harm the card.
pub fn run(input: &[u8]) -> bool {
    let mut input = Input(input);
    let profile = Profile::named(PROFILES[usize::from(input.byte() % 2)]).unwrap();
    let model = Model::new(&lab::simulator(Clock::Jumping), NodeId(0), Setup { profile, ..Setup::default() }).unwrap();
    let options = connectx::Options { port_types: vec![sysfs::PortType::Ib], ..Default::default() };
    let mut loaded = connectx::load(model.open(), &options).unwrap();
    let memory = Arc::new(Memory(Mutex::new(vec![0; MEMORY])));
    let events = Events::new(memory.clone());
    let context = loaded.verbs_device().open(Quotas { pages: 4096, ..Quotas::each(8) }, events.clone()).unwrap();
    let card = Arc::new(LocalCard { context, mapped: Mutex::default() });
    let (file, mut is_accepted) = (CommandFile::new(card.clone(), events, 128).unwrap(), true);
    while input.step().is_some() {
        let (command, mapped) = (input.chunk(), card.mapped.lock().unwrap().len());
        match file.write(command) {
            Ok(()) => close_new_descriptor(command, &memory),
            Err(error) => {
                assert_eq!(card.mapped.lock().unwrap().len(), mapped, "{error:?}");
                assert_ne!(error.errno as i32, libc::EIO, "{error:?}");
                is_accepted = false;
            }
        }
    }
    drop((file, card));
    loaded.check_health().and_then(|()| loaded.unload()).unwrap();
    assert_eq!(model.counts().dma_mappings, 0);
    is_accepted
}

fn close_new_descriptor(command: &[u8], memory: &Memory) {
    let (header, rest) = ib_uverbs_cmd_hdr::read_from_prefix(command).unwrap();
    if [IB_USER_VERBS_CMD_GET_CONTEXT, IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL].contains(&header.command) {
        let mut descriptor = 0i32;
        memory.read(u64::read_from_prefix(rest).unwrap().0, descriptor.as_mut_bytes()).unwrap();
        nix::unistd::close(descriptor).unwrap();
    }
}

fn command(number: u32, common: impl IntoBytes + Immutable, providers: &[u8]) -> Vec<u8> {
    let in_words = ((8 + size_of_val(&common) + providers.len()) / 4) as u16;
    let header = ib_uverbs_cmd_hdr { command: number, in_words, out_words: 100 };
    step(&[0], &[header.as_bytes(), common.as_bytes(), providers].concat())
}

/// A life of each kind of object. Handles count from zero.
#[rustfmt::skip]
pub fn seeds() -> Vec<Vec<u8>> {
    let seed = |is_mlx5: bool| {
        let (response, rings) = (RESPONSE, |buffer: u64, rest: &[u32]| [[buffer, 0x2000 + buffer / 0x400].as_bytes(), rest.as_bytes()].concat());
        let qp_rings = |buffer| if is_mlx5 { rings(buffer, &[64, 4, 4, 0, 0, 0]) } else { rings(buffer, &[0x0606, 0]) };
        let qp = |qp_type| ib_uverbs_create_qp { response, send_cq_handle: 1, recv_cq_handle: 1, max_recv_wr: 4, max_recv_sge: 1, qp_type, ..Default::default() };
        let group = ib_uverbs_attach_mcast { gid: [0xff; 16], qp_handle: 5, mlid: 0xc000, reserved: 0 };
        let to_init = ib_uverbs_modify_qp { qp_handle: 5, attr_mask: 0x71, qp_state: 1, port_num: 1, ..Default::default() };
        [
            vec![is_mlx5.into()],
            command(IB_USER_VERBS_CMD_GET_CONTEXT, response, &[]),
            command(IB_USER_VERBS_CMD_QUERY_DEVICE, response, &[]),
            command(IB_USER_VERBS_CMD_QUERY_PORT, [response, 1], &[]),
            command(IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL, response, &[]),
            command(IB_USER_VERBS_CMD_ALLOC_PD, response, &[]),
            command(IB_USER_VERBS_CMD_CREATE_CQ, ib_uverbs_create_cq { response, cqe: 7, comp_channel: -1, ..Default::default() }, &rings(0x10000, &[64, 0])),
            command(IB_USER_VERBS_CMD_REG_MR, ib_uverbs_reg_mr { response, start: 0x40010, length: 0x9000, hca_va: 0x10, pd_handle: 0, access_flags: 7 }, &[]),
            command(IB_USER_VERBS_CMD_REREG_MR, ib_uverbs_rereg_mr { response, mr_handle: 2, flags: 4, ..Default::default() }, &[]),
            command(IB_USER_VERBS_CMD_ALLOC_MW, ib_uverbs_alloc_mw { response, mw_type: 1, ..Default::default() }, &[]),
            command(IB_USER_VERBS_CMD_CREATE_SRQ, ib_uverbs_create_srq { response, max_wr: 3, max_sge: 1, ..Default::default() }, &rings(0x20000, &[])),
            command(IB_USER_VERBS_CMD_MODIFY_SRQ, [4u32, 2, 0, 1], &[]),
            command(IB_USER_VERBS_CMD_CREATE_QP, qp(4), &qp_rings(0x30000)),
            command(IB_USER_VERBS_CMD_MODIFY_QP, to_init, &[]),
            command(IB_USER_VERBS_CMD_MODIFY_QP, ib_uverbs_modify_qp { attr_mask: 1, qp_state: 2, ..to_init }, &[]),
            command(IB_USER_VERBS_CMD_QUERY_QP, [response, 5], &[]),
            command(IB_USER_VERBS_CMD_ATTACH_MCAST, group, &[]),
            command(IB_USER_VERBS_CMD_DETACH_MCAST, group, &[]),
            command(IB_USER_VERBS_CMD_CREATE_QP, qp(2), &qp_rings(0x50000)),
            command(IB_USER_VERBS_CMD_OPEN_XRCD, ib_uverbs_open_xrcd { response, fd: !0, oflags: 0 }, &[]),
            command(IB_USER_VERBS_CMD_CREATE_QP, ib_uverbs_create_qp { pd_handle: 7, ..qp(10) }, &[]),
            command(IB_USER_VERBS_CMD_RESIZE_CQ, ib_uverbs_resize_cq { response, cq_handle: 1, cqe: 20 }, [0x60000u64, 64].as_bytes()),
            command(IB_USER_VERBS_CMD_DESTROY_QP, [response, 5], &[]),
            command(IB_USER_VERBS_CMD_DESTROY_SRQ, [response, 4], &[]),
            command(IB_USER_VERBS_CMD_DEALLOC_MW, 3u32, &[]),
            command(IB_USER_VERBS_CMD_DEREG_MR, 2u32, &[]),
        ].concat()
    };
    vec![seed(false), seed(true)]
}
