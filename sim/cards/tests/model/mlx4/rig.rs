//! The least driver that can send a MAD, in steps that a test can spoil.

use std::time::Duration;

use hw::{Dma, PciDevice, Registers};
use qpzero_cards::{Model, Profile, Rule, Setup};
use sim::{Clock, Options, Simulator};

use crate::{Words, assert_broke, wide};

pub const QUERY_FW: u32 = 0x4;
pub const INIT_HCA: u32 = 0x7;
pub const INIT_PORT: u32 = 0x9;
pub const SET_PORT: u32 = 0xc;
pub const SW2HW_MPT: u32 = 0xd;
pub const SW2HW_EQ: u32 = 0x13;
pub const HW2SW_EQ: u32 = 0x14;
pub const SW2HW_CQ: u32 = 0x16;
pub const RST2INIT: u32 = 0x19;
pub const INIT2RTR: u32 = 0x1a;
pub const RTR2RTS: u32 = 0x1b;
pub const CONF_SPECIAL_QP: u32 = 0x23;
pub const QUERY_PORT: u32 = 0x43;
pub const RUN_FW: u32 = 0xff6;
pub const UNMAP_ICM: u32 = 0xff9;
pub const MAP_ICM: u32 = 0xffa;
pub const MAP_FA: u32 = 0xfff;

pub const HCR: usize = 0x8_0680;
pub const GO: u32 = 1 << 23;

// The first numbers that a ConnectX-3 leaves to its driver.
pub const EQ: u32 = 28;
pub const CQ: u32 = 128;
pub const QP0: u32 = 64;
pub const MPT: u32 = 256;
pub const PD: u32 = 4;
pub const UAR: u32 = 128;
pub const MTT: u32 = 32;

/// The context tables follow the control MPTs, this far apart.
pub const TABLES: u64 = 1 << 32;
const TABLE_SPACING: u64 = 128 << 10;
const MTT_TABLE: usize = 8 * TABLE_SPACING as usize;

// The pages of `Rig::queues`, each with an MTT from `MTT` on. The receive queue follows the send queue.
pub const EQ_PAGE: u32 = 0;
pub const CQ_PAGE: u32 = 1;
pub const SEND_PAGE: u32 = 2;
pub const SEND_QUEUE: usize = 0x2000;
const RECEIVE_QUEUE: usize = 0x3000;
pub const RECORDS: usize = 0x4000;
pub const OUTBOUND: usize = 0x5000;
pub const INBOUND: usize = 0x6000;

pub struct Rig {
    pub model: Model,
    pub pci: Box<dyn PciDevice>,
    pub registers: Box<dyn Registers>,
    pub doorbells: Box<dyn Registers>,
    pub mailbox: Dma,
    pub queues: Dma,
    pub given: Vec<Dma>,
    toggle: u32,
}

impl Rig {
    /// A card that is owned and may use DMA.
    pub fn new(profile: &str) -> Self {
        let topology = fabric::load("demo").unwrap().topology;
        let simulator = Simulator::new(&topology, Options { clock: Clock::Real, ..Options::default() });
        let setup = Setup { profile: Profile::named(profile).unwrap(), record: true, ..Setup::default() };
        let model = Model::new(&simulator, simulator.find("host-1").unwrap(), setup).unwrap();
        let mut pci = model.open();
        let (registers, doorbells) = (pci.map_bar(0).unwrap(), pci.map_bar(2).unwrap());
        let (mailbox, queues) = (pci.allocate_dma(4096).unwrap(), pci.allocate_dma(0x8000).unwrap());
        pci.write_config(4, &[6, 0]).unwrap();
        assert_eq!(registers.read_be32(0x8_069c), 0);
        Self { model, pci, registers, doorbells, mailbox, queues, given: Vec::new(), toggle: 0 }
    }

    #[track_caller]
    pub fn broke(&self, rules: &[Rule]) {
        assert_broke(&self.model, rules);
    }

    /// Starts a command. `opcode` has the modifier in bits 12 to 15.
    pub fn post(&mut self, opcode: u32, modifier: u32, parameter: u64) {
        self.toggle ^= 1 << 21;
        let words =
            [wide(0, parameter), wide(12, self.mailbox.address()), [(8, modifier), (24, GO | self.toggle | opcode)]];
        words.into_iter().flatten().for_each(|(offset, word)| self.registers.write_be32(HCR + offset, word));
    }

    /// Runs a command, and gives its status.
    pub fn immediate(&mut self, opcode: u32, modifier: u32, parameter: u64) -> u8 {
        self.post(opcode, modifier, parameter);
        self.pci.delay(Duration::from_millis(1));
        let control = self.registers.read_be32(HCR + 24);
        assert_eq!(control & (GO | 1 << 21), self.toggle);
        (control >> 24) as u8
    }

    pub fn command(&mut self, opcode: u32, modifier: u32, words: Words) -> u8 {
        self.mailbox.write(0, &[0; 4096]);
        words.into_iter().for_each(|(offset, word)| self.mailbox.write_be32(offset, word));
        self.immediate(opcode, modifier, self.mailbox.address())
    }

    /// Maps one chunk of `4096 << order` bytes.
    pub fn map(&mut self, opcode: u32, context: u64, address: u64, order: u64) -> u8 {
        self.command(opcode, 1, [wide(0, context), wide(8, address | order)].concat())
    }

    pub fn give(&mut self, opcode: u32, context: u64, order: u64) {
        let memory = self.pci.allocate_dma(4096 << order).unwrap();
        assert_eq!(self.map(opcode, context, memory.address(), order), 0);
        self.given.push(memory);
    }

    /// Runs the firmware, and maps context memory with room for 256 of each kind of queue.
    pub fn booted(mut self) -> Self {
        (0..4).for_each(|_| self.give(MAP_FA, 0, 9));
        assert_eq!(self.immediate(RUN_FW, 0, 0), 0);
        assert_eq!(self.immediate(0xffd, 0, TABLES + (2 << 20)), 0);
        (0..5).for_each(|_| self.give(0xffc, 0, 9));
        (0..4).for_each(|kind| self.give(MAP_ICM, kind << 30, 2));
        self.give(MAP_ICM, TABLES, 9);
        (0..8).for_each(|page| self.write_mtt(MTT + page, self.queues.address_of(4096 * page as usize)));
        self
    }

    /// The context tables are the last memory that `booted` gave.
    pub fn write_mtt(&self, number: u32, page: u64) {
        self.given.last().unwrap().write(MTT_TABLE + 8 * number as usize, &(page | 1).to_be_bytes());
    }

    pub fn hca() -> Words {
        // QP, SRQ, CQ, alternate path, auxiliary, EQ, RDMA, MPT, MTT and multicast tables.
        let logs = [
            (0x30, 9),
            (0x48, 7),
            (0x50, 8),
            (0x60, 0),
            (0x70, 0),
            (0x80, 5),
            (0x90, 0),
            (0xf0, 0),
            (0x100, 0),
            (0xc0, 0),
        ];
        let tables =
            (0..).zip(logs).flat_map(|(place, (offset, log))| wide(offset, TABLES + place * TABLE_SPACING + log));
        tables.chain([(0, 2 << 24), (0xd0, 6), (0xd4, 3), (0xd8, 4), (0xf8, 9), (0x128, 10 << 8)]).collect()
    }

    pub fn opened(self) -> Self {
        let mut rig = self.booted();
        assert_eq!(rig.command(INIT_HCA, 0, Self::hca()), 0);
        rig
    }

    pub fn eq() -> Words {
        vec![(0, 0x900), (0x0c, 4 << 24), (0x1c, 8 * (MTT + EQ_PAGE))]
    }

    /// Of eight entries.
    pub fn cq(&self) -> Words {
        let record = wide(0x38, self.queues.address() + RECORDS as u64);
        [(0x0c, 3 << 24 | UAR), (0x14, EQ), (0x1c, 8 * (MTT + CQ_PAGE))].into_iter().chain(record).collect()
    }

    /// All of memory, for reading and writing.
    pub fn mpt(index: u32) -> Words {
        vec![(0, 0xf002_0f00), (8, index), (0x0c, PD), (0x18, !0), (0x1c, !0)]
    }

    /// 32 sends of 128 bytes, and 16 receives of one segment.
    pub fn qp(&self) -> Words {
        let context = [
            (0, 7 << 16),
            (4, PD),
            (8, 0xab20_2b00),
            (0x0c, UAR),
            (0x7c, CQ),
            (0x9c, CQ),
            (0xcc, 8 * (MTT + SEND_PAGE)),
        ];
        let record = wide(0xa0, self.queues.address() + RECORDS as u64 + 8);
        context.into_iter().chain(record).map(|(offset, word)| (offset + 8, word)).collect()
    }

    /// Everything but QP0 itself.
    pub fn with_queues(self) -> Self {
        let mut rig = self.opened();
        assert_eq!(rig.command(SW2HW_EQ, EQ, Self::eq()), 0);
        assert_eq!(rig.command(SW2HW_CQ, CQ, rig.cq()), 0);
        assert_eq!(rig.command(SW2HW_MPT, MPT, Self::mpt(MPT)), 0);
        assert_eq!(rig.immediate(CONF_SPECIAL_QP, QP0, 0), 0);
        rig.queues.write(SEND_QUEUE, &[0xff; 4096]);
        rig
    }

    /// Gives the status of the last step to ready-to-send.
    pub fn start_qp0(&mut self) -> u8 {
        assert_eq!(self.command(RST2INIT, QP0, self.qp()), 0);
        assert_eq!(self.command(INIT2RTR, QP0, self.qp()), 0);
        assert_eq!(self.immediate(INIT_PORT, 1, 0), 0);
        self.command(RTR2RTS, QP0, self.qp())
    }

    pub fn ready(self) -> Self {
        let mut rig = self.with_queues();
        assert_eq!(rig.start_qp0(), 0);
        rig
    }

    pub fn post_receive(&self, len: u32) {
        let words = [[(0, len), (4, MPT << 8)], wide(8, self.queues.address() + INBOUND as u64)];
        words.into_iter().flatten().for_each(|(offset, word)| self.queues.write_be32(RECEIVE_QUEUE + offset, word));
        self.queues.write_be32(RECORDS + 8, 1);
    }

    /// A request that asks the neighbour of port 1 for its NodeInfo.
    pub fn request(&self) -> Words {
        let smp = [(0, 0x0181_0101), (4, 0x0101), (16, 0x11 << 16), (32, !0), (128, 1 << 16)];
        smp.into_iter().for_each(|(offset, word)| self.queues.write_be32(OUTBOUND + offset, word));
        let control = [(0, 0x0a), (4, 5), (8, 0x3_000c), (12, 0xffff << 16)];
        let headers = [(16, 1 << 31 | 28), (20, 0xf002_ffff), (24, 72 << 16 | 0xffff), (28, 0x6400_ffff)];
        let data = [(48, 256), (52, MPT << 8), (64, 1 << 31 | 4)];
        [&control[..], &headers, &data, &wide(56, self.queues.address() + OUTBOUND as u64)].concat()
    }

    pub fn send(&self, slot: usize, request: Words) {
        let at = SEND_QUEUE + 128 * slot;
        self.queues.write(at, &[0; 128]);
        request.into_iter().for_each(|(offset, word)| self.queues.write_be32(at + offset, word));
        self.doorbells.write_be32(4096 * UAR as usize + 0x14, QP0 << 8);
    }

    /// The syndrome and the last byte, of owner, side and opcode, of a completion.
    pub fn completion(&self, index: usize) -> (u8, u8) {
        self.model.catch_up();
        let mut entry = [0; 32];
        self.queues.read(4096 * CQ_PAGE as usize + 32 * index, &mut entry);
        (entry[27], entry[31])
    }
}
