//! The least driver that can send a MAD or a frame, in steps that a test can spoil.

use std::time::Duration;

use hw::{Dma, PciDevice, Registers};
use qpzero_cards::{Cable, Model, Profile, Rule, Setup, StoredType};
use sim::{Options, Simulator};

use crate::{Words, assert_broke, wide, with};

pub const QUERY_HCA_CAP: u32 = 0x100;
pub const INIT_HCA: u32 = 0x102;
pub const TEARDOWN_HCA: u32 = 0x103;
pub const ENABLE_HCA: u32 = 0x104;
pub const DISABLE_HCA: u32 = 0x105;
pub const QUERY_PAGES: u32 = 0x107;
pub const MANAGE_PAGES: u32 = 0x108;
pub const SET_HCA_CAP: u32 = 0x109;
pub const SET_ISSI: u32 = 0x10b;
pub const CREATE_MKEY: u32 = 0x200;
pub const DESTROY_MKEY: u32 = 0x202;
pub const CREATE_EQ: u32 = 0x301;
pub const DESTROY_EQ: u32 = 0x302;
pub const CREATE_CQ: u32 = 0x400;
pub const CREATE_QP: u32 = 0x500;
pub const RST2INIT: u32 = 0x502;
pub const INIT2RTR: u32 = 0x503;
pub const RTR2RTS: u32 = 0x504;
pub const MAD_IFC: u32 = 0x50d;
pub const ALLOC_PD: u32 = 0x800;
pub const ALLOC_UAR: u32 = 0x802;
pub const ACCESS_REG: u32 = 0x805;
pub const NOP: u32 = 0x80d;

pub const PAGE: usize = 4096;
pub const DOORBELL: usize = 0x18;
/// The slot that Linux keeps for pages.
pub const LAST_SLOT: usize = 31;

// The pages of `Rig::queues`. A queue pair's 16 receives are followed by its 16 send blocks.
pub const EVENTS: usize = 0x0000;
pub const COMPLETIONS: usize = 0x1000;
pub const RECEIVES: usize = 0x2000;
pub const RECORDS: usize = 0x3000;
pub const QP_RECORD: usize = RECORDS + 8;
pub const OUTBOUND: usize = 0x4000;
pub const INBOUND: usize = 0x5000;

pub struct Rig {
    pub simulator: Simulator,
    pub model: Model,
    pub pci: Box<dyn PciDevice>,
    pub registers: Box<dyn Registers>,
    pub entries: Dma,
    pub queues: Dma,
    pub given: Vec<Dma>,
    pub uar: u32,
    pub pd: u32,
    pub eq: u32,
    pub cq: u32,
    pub key: u32,
    pub qp: u32,
    /// Where the send queue starts in `queues`.
    pub sends: usize,
}

/// A command that has been written to its slot, with the blocks of its input and output.
pub struct Posted {
    slot: usize,
    output_len: usize,
    pub input: Dma,
    output: Dma,
}

pub fn bytes(len: usize, words: &[(usize, u32)]) -> Vec<u8> {
    let mut bytes = vec![0; len];
    words.iter().for_each(|(offset, word)| bytes[*offset..][..4].copy_from_slice(&word.to_be_bytes()));
    bytes
}

pub fn word(bytes: &[u8], offset: usize) -> u32 {
    u32::from_be_bytes(*bytes[offset..].first_chunk().unwrap())
}

/// A command's input, as long as its words need and no shorter than a context and one page.
pub fn input(opcode: u32, words: Words) -> Vec<u8> {
    let len = words.iter().map(|(offset, _)| offset + 4).fold(0x118, usize::max);
    bytes(len, &with(words, 0, opcode << 16))
}

impl Rig {
    /// A card that may use DMA and knows its command queue.
    pub fn new(profile: &str) -> Self {
        let simulator = Simulator::new(&fabric::load("demo").unwrap().topology, Options::default());
        Self::at(&simulator, "host-1", profile, false)
    }

    pub fn at(simulator: &Simulator, host: &str, profile: &str, ethernet: bool) -> Self {
        let mut setup = Setup { profile: Profile::named(profile).unwrap(), record: true, ..Setup::default() };
        if ethernet {
            (setup.stored_types[0], setup.cables[0]) = (StoredType::Eth, Cable::Ethernet);
        }
        let model = Model::new(simulator, simulator.find(host).unwrap(), setup).unwrap();
        let mut pci = model.open();
        let (entries, queues) = (pci.allocate_dma(PAGE).unwrap(), pci.allocate_dma(0x8000).unwrap());
        pci.write_config(4, &[6, 0]).unwrap();
        let (registers, simulator, given) = (pci.map_bar(0).unwrap(), simulator.clone(), Vec::new());
        let rig = Self {
            simulator,
            model,
            pci,
            registers,
            entries,
            queues,
            given,
            uar: 0,
            pd: 0,
            eq: 0,
            cq: 0,
            key: 0,
            qp: 0,
            sends: RECEIVES + 0x100,
        };
        rig.publish_queue();
        rig
    }

    pub fn publish_queue(&self) {
        wide(0x10, self.entries.address())
            .into_iter()
            .for_each(|(offset, word)| self.registers.write_be32(offset, word));
    }

    #[track_caller]
    pub fn broke(&self, rules: &[Rule]) {
        assert_broke(&self.model, rules);
    }

    fn chain(&mut self, len: usize) -> Dma {
        let count = len.saturating_sub(16).div_ceil(512);
        let blocks = self.pci.allocate_dma((1024 * count + 1).next_multiple_of(PAGE)).unwrap();
        for number in 0..count {
            let [high, low] = wide(0, blocks.address_of(1024 * (number + 1)));
            blocks.write(1024 * number + 0x230, &bytes(16, &[high, low, (8, number as u32), (12, 0x5a << 16)]));
        }
        blocks
    }

    /// Hands a command to the card, without ringing.
    pub fn post(&mut self, slot: usize, input: &[u8], output_len: usize) -> Posted {
        let posted = Posted { slot, output_len, input: self.chain(input.len()), output: self.chain(output_len) };
        input[16..].chunks(512).enumerate().for_each(|(number, data)| posted.input.write(1024 * number, data));
        let mut words = vec![(0, 7 << 24), (4, input.len() as u32), (0x38, output_len as u32), (0x3c, 0x5a << 24 | 1)];
        words.extend(wide(0x08, posted.input.address()).into_iter().chain(wide(0x30, posted.output.address())));
        self.entries.write(64 * slot, &bytes(64, &words));
        self.entries.write(64 * slot + 0x10, &input[..16]);
        posted
    }

    /// Rings and waits. Gives the delivery status, or `None` if the card still has the command.
    pub fn ring(&mut self, posted: &Posted) -> Option<u8> {
        self.registers.write_be32(DOORBELL, 1 << posted.slot);
        self.pci.delay(Duration::from_millis(1));
        self.delivery(posted)
    }

    pub fn delivery(&self, posted: &Posted) -> Option<u8> {
        let last = self.entries.read_be32(64 * posted.slot + 0x3c) as u8;
        (last & 1 == 0).then_some(last >> 1)
    }

    pub fn answer(&self, posted: &Posted) -> Vec<u8> {
        let mut output = vec![0; posted.output_len];
        self.entries.read(64 * posted.slot + 0x20, &mut output[..16]);
        output[16..].chunks_mut(512).enumerate().for_each(|(number, data)| posted.output.read(1024 * number, data));
        output
    }

    pub fn exchange(&mut self, slot: usize, input: &[u8], output_len: usize) -> Vec<u8> {
        let posted = self.post(slot, input, output_len);
        assert_eq!(self.ring(&posted), Some(0));
        self.answer(&posted)
    }

    pub fn status(&mut self, opcode: u32, words: Words) -> u8 {
        self.exchange(0, &input(opcode, words), 0x210)[0]
    }

    /// Runs a command that must succeed, and gives its output.
    #[track_caller]
    pub fn query(&mut self, opcode: u32, words: Words) -> Vec<u8> {
        let output = self.exchange(0, &input(opcode, words), 0x210);
        assert_eq!(output[0], 0, "{opcode:#x}: {:?}", self.model.refusals());
        output
    }

    /// Likewise, and gives the number of what it made.
    #[track_caller]
    pub fn run(&mut self, opcode: u32, words: Words) -> u32 {
        word(&self.query(opcode, words), 8)
    }

    /// The input of MANAGE_PAGES for so many new pages.
    pub fn pages(&mut self, count: usize) -> Vec<u8> {
        let memory = self.pci.allocate_dma(count * PAGE).unwrap();
        let mut input = bytes(16, &[(0, MANAGE_PAGES << 16), (4, 1), (12, count as u32)]);
        input.extend((0..count).flat_map(|page| memory.address_of(page * PAGE).to_be_bytes()));
        self.given.push(memory);
        input
    }

    pub fn give(&mut self, count: usize) {
        let input = self.pages(count);
        assert_eq!(self.exchange(LAST_SLOT, &input, 16)[0], 0);
    }

    /// Asks for pages back, and says how many came.
    pub fn take(&mut self, count: usize) -> u32 {
        word(&self.exchange(LAST_SLOT, &input(MANAGE_PAGES, vec![(4, 2), (12, count as u32)]), 16 + 8 * count), 8)
    }

    fn satisfy(&mut self, phase: u32) {
        match word(&self.query(QUERY_PAGES, vec![(4, phase)]), 12) {
            0 => {}
            count => self.give(count as usize),
        }
    }

    pub fn booted(mut self) -> Self {
        self.run(ENABLE_HCA, vec![]);
        self.run(SET_ISSI, vec![(8, 1)]);
        self.satisfy(1);
        self
    }

    pub fn open(self) -> Self {
        let mut rig = self.booted();
        rig.satisfy(2);
        rig.run(INIT_HCA, vec![]);
        (rig.uar, rig.pd) = (rig.run(ALLOC_UAR, vec![]), rig.run(ALLOC_PD, vec![]));
        (0..128).for_each(|entry| rig.queues.write(EVENTS + 64 * entry + 63, &[0xf1]));
        rig
    }

    fn place(&self, offset: usize, page: usize) -> Words {
        wide(offset, self.queues.address_of(page)).to_vec()
    }

    /// 64 entries, for requests for pages.
    pub fn eq(&self) -> Words {
        [vec![(0x1c, 6 << 24 | self.uar), (0x5c, 1 << 0xb)], self.place(0x110, EVENTS)].concat()
    }

    /// Four entries.
    pub fn cq(&self) -> Words {
        [vec![(0x1c, 2 << 24 | self.uar), (0x24, self.eq)], self.place(0x48, RECORDS), self.place(0x110, COMPLETIONS)]
            .concat()
    }

    /// All of memory, for local use.
    pub fn mkey(&self) -> Words {
        vec![(0x10, 0xc00), (0x14, 0xffff_ff00), (0x1c, 1 << 31 | self.pd)]
    }

    pub fn qp0(&self) -> Words {
        let context = vec![
            (0x18, 7 << 16 | 3 << 11),
            (0x1c, self.pd),
            (0x20, 4 << 19 | 4 << 11),
            (0x24, self.uar),
            (0x94, self.cq),
            (0xb4, self.cq),
        ];
        [context, self.place(0xb8, QP_RECORD), self.place(0x110, RECEIVES)].concat()
    }

    /// A transition of the queue pair, on port 1.
    pub fn transition(&self) -> Words {
        vec![(8, self.qp), (0x54, 1 << 16)]
    }

    pub fn with_queues(self) -> Self {
        let mut rig = self.open();
        rig.eq = rig.run(CREATE_EQ, rig.eq());
        rig.cq = rig.run(CREATE_CQ, rig.cq());
        rig.key = rig.run(CREATE_MKEY, rig.mkey()) << 8;
        rig
    }

    pub fn ready(self) -> Self {
        let mut rig = self.with_queues();
        rig.qp = rig.run(CREATE_QP, rig.qp0());
        [RST2INIT, INIT2RTR, RTR2RTS].into_iter().for_each(|opcode| _ = rig.run(opcode, rig.transition()));
        rig
    }

    fn segment(&self, offset: usize, len: u32, page: usize) -> Words {
        [vec![(offset, len), (offset + 4, self.key)], self.place(offset + 8, page)].concat()
    }

    pub fn post_receive(&self, len: u32) {
        self.queues.write(RECEIVES, &bytes(16, &self.segment(0, len, INBOUND)));
        self.queues.write_be32(QP_RECORD, 1);
    }

    /// A signalled request, two blocks long, for the NodeInfo of the neighbour.
    pub fn request(&self, index: u32) -> Words {
        let smp = [(0, 0x0181_0101), (4, 0x0101), (0x10, 0x11 << 16), (0x20, !0), (0x80, 1 << 16)];
        self.queues.write(OUTBOUND, &bytes(256, &smp));
        let control = vec![(0, index << 8 | 0x0a), (4, self.qp << 8 | 5), (8, 8), (0x18, 1 << 31), (0x1c, 0xffff)];
        [control, self.segment(0x40, 256, OUTBOUND)].concat()
    }

    /// A signalled request, one block long, for a broadcast frame of 64 bytes.
    pub fn frame(&self, inline: u32) -> Words {
        self.queues.write(OUTBOUND, &[0xff; 64]);
        let control =
            vec![(0, 0x0a), (4, self.qp << 8 | (3 + inline.min(1))), (8, 8), (0x1c, inline << 16 | 0xffff), (0x20, !0)];
        [control, self.segment(0x20 + 16 * inline.min(1) as usize, 64 - inline, OUTBOUND)].concat()
    }

    /// Posts the request at a block, counts blocks up to `end` in the doorbell record, and rings.
    pub fn send(&mut self, block: usize, end: u32, request: Words) {
        let request = bytes(128, &request);
        self.queues.write(self.sends + 64 * block, &request);
        self.queues.write_be32(QP_RECORD + 4, end);
        self.registers.write64(self.uar as usize * PAGE + 0x800, *request.first_chunk().unwrap());
        self.pci.delay(Duration::from_millis(1));
    }

    /// Makes a cyclic SQ or RQ of 16 entries, and makes it ready.
    pub fn work_queue(&mut self, create: u32, mut context: Words, log_stride: u32) -> u32 {
        context.extend([
            (0x28, self.cq),
            (0x50, 1 << 28),
            (0x58, self.pd),
            (0x5c, self.uar),
            (0x70, log_stride << 16 | 4),
        ]);
        let number = self.run(create, [context, self.place(0x60, QP_RECORD), self.place(0x110, RECEIVES)].concat());
        self.run(create + 1, vec![(8, number), (0x20, 1 << 20)]);
        number
    }

    /// A completion's syndrome and its last byte.
    pub fn completion(&self, index: usize) -> (u8, u8) {
        self.model.catch_up();
        let at = COMPLETIONS + 64 * index;
        (self.queues.read_be32(at + 0x34) as u8, self.queues.read_be32(at + 0x3c) as u8)
    }

    /// The count of pages in an event, if the event is there.
    pub fn pages_wanted(&self, index: usize) -> Option<i32> {
        let at = EVENTS + 64 * index;
        (self.queues.read_be32(at + 0x3c) & 1 == 0).then(|| self.queues.read_be32(at + 0x24) as i32)
    }
}
