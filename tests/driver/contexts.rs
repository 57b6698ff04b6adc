//! The control path as a client meets it: any attributes, its own rings, and nothing of another context's.
#![allow(unsafe_code, reason = "requests are posted straight to the rings")]

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cards::Fault;
use connectx::Card;
use control::{
    Access, AhAttr, Context, CqInit, CqRing, ErrorKind, Event, EventSink, MrInit, PortEvent, QpAttr, QpAttrMask as M,
    QpEvent, QpInit, QpState, QpType, Quotas, Result, RingMemory,
};
use hw::{Dma, PAGE_SIZE, RegisterPage};
use mad::attr::NodeInfo;
use mad::{Address, Mux, Packet, Wire};
use queues::{
    CompletionQueue, Operation, Path, Payload, QpBuffer, ReceiveQueue, RemoteAddress, SendQueue, SendRequest, Sge,
    WorkCompletion, WqSize,
};

use crate::probe::watch;
use crate::rig::{CARD_GUID, CARD_LID, CARDS, PROFILES, Rig, activate, next_mad, node_query, poll, send, types};

#[derive(Default)]
struct Heard(Mutex<Vec<Event>>);

impl EventSink for Heard {
    fn deliver(&self, event: Event) {
        self.0.lock().unwrap().push(event);
    }
}

struct Client {
    context: Box<dyn Context>,
    heard: Arc<Heard>,
    uar: u32,
    doorbells: RegisterPage,
    pd: u32,
}

struct Pair {
    number: u32,
    init: QpInit,
    memory: RingMemory,
    sends: SendQueue<Dma>,
    receives: ReceiveQueue<Dma>,
}

const TO_INIT: M = M::STATE.union(M::PORT).union(M::PKEY_INDEX).union(M::ACCESS_FLAGS);

impl Client {
    fn new(card: &dyn Card, quotas: Quotas) -> Self {
        let heard = Arc::new(Heard::default());
        let context = card.verbs_device().open(quotas, heard.clone()).unwrap();
        let (uar, pd) = (context.alloc_uar().unwrap(), context.alloc_pd().unwrap());
        Self { doorbells: context.map_uar(uar).unwrap(), context, heard, uar, pd }
    }

    fn cq(&self) -> Result<CompletionQueue<Dma>> {
        let format = self.context.query_device()?.cqe_format;
        let memory = RingMemory::new(64 * format.size(), |size| self.context.allocate(size))?;
        let init = memory.cq_init(format, self.uar);
        let queue = CompletionQueue::new(format, memory.ring, memory.record);
        Ok(queue.numbered(self.context.create_cq(&init)?))
    }

    fn rings(&self, number: u32, init: &QpInit, memory: &RingMemory) -> (SendQueue<Dma>, ReceiveQueue<Dma>) {
        let (family, RingMemory { ring, record }) = (self.context.query_device().unwrap().family, memory);
        let QpBuffer { send_offset, receive_offset, .. } = QpBuffer::new(family, false, init.send, init.receive);
        (
            SendQueue::new(family, number, ring.part(send_offset, init.send.bytes()), init.send.stride, record.clone()),
            ReceiveQueue::new(ring.part(receive_offset, init.receive.bytes()), init.receive.stride, record.clone()),
        )
    }

    /// With other strides than the safe API's: on mlx4, the receive queue comes first.
    fn qp(&self, qp_type: QpType, cq: u32) -> Result<Pair> {
        let family = self.context.query_device()?.family;
        let (send, receive) = (WqSize::for_sends(family, 8, 64), WqSize::for_receives(8, 8));
        let memory =
            RingMemory::new(QpBuffer::new(family, false, send, receive).size, |size| self.context.allocate(size))?;
        let (pages, record, user_index) = (memory.pages(), memory.record.address(), QpInit::NO_USER_INDEX);
        let init = QpInit {
            qp_type,
            pd: self.pd,
            send_cq: cq,
            receive_cq: cq,
            send,
            receive,
            pages,
            record,
            uar: self.uar,
            user_index,
            srq: None,
            blocks_loopback: false,
            page_offset: 0,
        };
        let number = self.context.create_qp(&init)?.number;
        let (sends, receives) = self.rings(number, &init, &memory);
        Ok(Pair { number, init, memory, sends, receives })
    }

    fn region(&self, iova: u64, length: u64, pages: &[&Dma], access: Access) -> Result<u32> {
        let pages = pages.iter().map(|page| page.address()).collect();
        self.context.reg_mr(&MrInit {
            pd: self.pd,
            access,
            iova,
            length,
            page_size: PAGE_SIZE,
            pages,
            former_key: None,
        })
    }

    /// Connects a reliable pair to itself, and returns its attributes.
    fn loop_back(&self, qp: u32) -> QpAttr {
        let attr = QpAttr {
            port: 1,
            access: Access::REMOTE_WRITE | Access::REMOTE_READ,
            address: AhAttr {
                path: Path { port: 1, dlid: CARD_LID + 1, sl: 2, path_bits: 1, global: None },
                static_rate: 0,
            },
            path_mtu: 2,
            dest_qp: qp,
            rq_psn: 0x123,
            sq_psn: 0x123,
            max_rd_atomic: 2,
            max_dest_rd_atomic: 4,
            min_rnr_timer: 5,
            timeout: 17,
            retry_count: 3,
            rnr_retry: 7,
            ..QpAttr::default()
        };
        let responder = M::AV | M::PATH_MTU | M::DEST_QPN | M::RQ_PSN | M::MAX_DEST_RD_ATOMIC | M::MIN_RNR_TIMER;
        let requester = M::TIMEOUT | M::RETRY_CNT | M::RNR_RETRY | M::SQ_PSN | M::MAX_QP_RD_ATOMIC;
        for (state, mask) in [(QpState::Init, TO_INIT), (QpState::Rtr, responder), (QpState::Rts, requester)] {
            self.context.modify_qp(qp, &QpAttr { state, ..attr }, mask | M::STATE).unwrap();
        }
        QpAttr { state: QpState::Rts, current_state: QpState::Rts, ..attr }
    }

    fn enter(&self, qp: u32, state: QpState) -> Result<()> {
        self.context.modify_qp(qp, &QpAttr { state, ..QpAttr::default() }, M::STATE)
    }

    fn post(&self, pair: &mut Pair, operation: Operation, payload: Payload) {
        // SAFETY: the ring has room, and the tests only ever copy from registered memory.
        unsafe {
            pair.sends.post(&SendRequest { operation, payload, destination: None, frame_header: None, signalled: true })
        };
        pair.sends.ring_doorbell(&self.doorbells);
    }

    fn write(&self, pair: &mut Pair, bytes: &[u8], address: u64, key: u32) {
        self.post(
            pair,
            Operation::Write { remote: RemoteAddress { address, key }, immediate: None },
            Payload::Inline(bytes),
        );
    }

    fn await_event(&self, card: &mut dyn Card, event: Event) {
        support::wait_until(&format!("{event:?}"), || {
            card.next_event().unwrap();
            self.heard.0.lock().unwrap().contains(&event)
        });
    }
}

fn next(cq: &mut CompletionQueue<Dma>) -> WorkCompletion {
    support::wait_until("a completion", || !cq.is_empty());
    cq.poll().unwrap()
}

#[track_caller]
fn refusal<T>(result: Result<T>) -> (ErrorKind, String) {
    result.err().map(|error| (error.kind, error.text)).expect("a refusal")
}

#[test]
fn a_region_is_any_list_of_pages_at_any_address() {
    for rig in PROFILES.map(Rig::new) {
        let (card, _port) = rig.active();
        let client = Client::new(&*card, Quotas::NONE);
        let [first, second] = [(); 2].map(|()| client.context.allocate(PAGE_SIZE).unwrap());
        // It starts three bytes before the end of the later page, and goes on in the earlier.
        let key =
            client.region(0x7000_0ffd, 10, &[&second, &first], Access::LOCAL_WRITE | Access::REMOTE_WRITE).unwrap();
        let mut cq = client.cq().unwrap();
        let mut pair = client.qp(QpType::Rc, cq.number()).unwrap();
        client.loop_back(pair.number);
        client.write(&mut pair, b"scatter", 0x7000_0ffe, key);
        assert_eq!(next(&mut cq).error, None);
        let (mut end, mut start) = ([0; 4], [0; 8]);
        second.read(PAGE_SIZE - 4, &mut end);
        first.read(0, &mut start);
        assert_eq!((&end, &start), (b"\0\0sc", b"atter\0\0\0"));

        // The card keeps what the client has dropped, until the context is closed.
        let held = rig.model.counts().dma_bytes;
        drop((first, second, cq, pair));
        assert_eq!(rig.model.counts().dma_bytes, held);
        drop(client);
        assert!(rig.model.counts().dma_bytes + 4 * PAGE_SIZE as u64 <= held);
        card.unload().unwrap();
        rig.assert_clean("after the context");
    }
}

/// The chunks that a load maps for firmware's own entries have room for the first 512 to 4,096 of ours.
#[test]
fn mlx4_objects_beyond_the_first_chunk_of_each_table_get_context_memory() {
    let rig = Rig::new("connectx3");
    let card = rig.load();
    let client = Client::new(&*card, Quotas::NONE);
    let page = client.context.allocate(PAGE_SIZE).unwrap();
    let cqs: Vec<_> = (0..2100).map(|_| client.cq().unwrap()).collect();
    let pairs = cqs.iter().cycle().take(4200).map(|cq| {
        client.region(0, 1, &[&page], Access::empty()).unwrap();
        let pair = client.qp(QpType::Rc, cq.number()).unwrap();
        let attr = QpAttr { state: QpState::Init, port: 1, ..QpAttr::default() };
        client.context.modify_qp(pair.number, &attr, TO_INIT).unwrap();
        pair
    });
    let _pairs: Vec<_> = pairs.collect();
    card.unload().unwrap();
    assert_eq!(rig.model.refusals(), []);
}

#[test]
fn a_queue_pair_that_is_reset_and_cleaned_starts_afresh() {
    for rig in CARDS.map(Rig::new) {
        let (card, _port) = rig.active();
        let client = Client::new(&*card, Quotas::NONE);
        let (page, mut cq) = (client.context.allocate(PAGE_SIZE).unwrap(), client.cq().unwrap());
        let key = client.region(0, 64, &[&page], Access::LOCAL_WRITE | Access::REMOTE_WRITE).unwrap();
        let mut pairs = [(); 2].map(|()| client.qp(QpType::Rc, cq.number()).unwrap());
        pairs.iter().for_each(|pair| _ = client.loop_back(pair.number));
        (0..6).for_each(|index| client.write(&mut pairs[index % 2], &[1], index as u64, key));
        support::wait_until("the writes", || (page.read_be32(0), page.read_be32(4)) == (0x0101_0101, 0x0101_0000));
        let [mut reset, kept] = pairs;
        client.enter(reset.number, QpState::Reset).unwrap();
        assert_eq!(cq.clean(reset.number), 3);
        assert_eq!(
            [(); 3].map(|()| next(&mut cq)).map(|done| (done.qp, done.wqe_index)),
            [0, 1, 2].map(|index| (kept.number, index))
        );

        (reset.sends, reset.receives) = client.rings(reset.number, &reset.init, &reset.memory);
        client.loop_back(reset.number);
        // SAFETY: the ring is empty, and the page is only ever copied from.
        unsafe { reset.receives.post(&[Sge { address: 8, length: 8, key }]) };
        reset.receives.ring_doorbell();
        client.post(&mut reset, Operation::Send { immediate: None }, Payload::Inline(b"anew"));
        assert!([(); 2].map(|()| next(&mut cq)).iter().all(|done| (done.qp, done.error) == (reset.number, None)));
        assert_eq!(page.read_be32(8).to_be_bytes(), *b"anew");
        card.unload().unwrap();
        drop((page, cq, reset, kept));
        rig.assert_clean("with objects left to the unload");
    }
}

#[test]
fn a_query_shows_every_change_of_state_as_the_card_has_it() {
    for rig in CARDS.map(Rig::new) {
        let (mut card, _port) = rig.active();
        let client = Client::new(&*card, Quotas::NONE);
        let cq = client.cq().unwrap();
        let qp = client.qp(QpType::Rc, cq.number()).unwrap().number;
        let query = || client.context.query_qp(qp).unwrap();
        assert_eq!(query().state, QpState::Reset);
        let set = client.loop_back(qp);
        assert_eq!(QpAttr { alt_address: set.alt_address, ..query() }, set);
        client.context.modify_qp(qp, &QpAttr { min_rnr_timer: 9, ..set }, M::MIN_RNR_TIMER).unwrap();
        assert_eq!((query().state, query().min_rnr_timer), (QpState::Rts, 9));

        let drain = QpAttr { state: QpState::Sqd, notify_when_drained: true, ..set };
        let drained = client.context.modify_qp(qp, &drain, M::STATE | M::EN_SQD_ASYNC_NOTIFY);
        if card.facts().driver == "mlx4" {
            drained.unwrap();
            client.await_event(&mut *card, Event::Qp(qp, QpEvent::SqDrained));
            client.context.modify_qp(qp, &QpAttr { timeout: 20, ..drain }, M::TIMEOUT).unwrap();
            assert_eq!((query().state, query().timeout), (QpState::Sqd, 20));
            client.enter(qp, QpState::Rts).unwrap();
        } else {
            assert_eq!(refusal(drained).0, ErrorKind::Invalid);
        }
        for state in [QpState::Rts, QpState::Error, QpState::Reset] {
            client.enter(qp, state).unwrap();
            assert_eq!(query().state, state);
        }
        client.context.destroy_qp(qp).unwrap();
        if card.facts().driver == "mlx4" {
            let successor = client.qp(QpType::Rc, cq.number()).unwrap().number;
            assert_ne!(successor, qp, "a late packet does not fit");
            client.loop_back(successor);
        }
        assert_eq!(rig.model.refusals(), []);
    }
}

#[test]
fn one_object_that_firmware_keeps_does_not_keep_the_others() {
    for rig in CARDS.map(Rig::new) {
        let (card, _port) = rig.active();
        let client = Client::new(&*card, Quotas::NONE);
        let region = || {
            let memory = client.context.allocate(1 << 20).unwrap();
            client.region(0, 1, &[&memory], Access::empty()).unwrap()
        };
        let _keys = [region(), region(), region()];
        let held = rig.model.counts().dma_bytes;
        rig.model.fault_command(0, Fault::Fail(1));
        drop(client);
        assert_eq!(held - rig.model.counts().dma_bytes, 2 << 20);
    }
}

#[test]
fn nothing_of_another_context_can_be_named() {
    for rig in CARDS.map(Rig::new) {
        let (card, _port) = rig.active();
        let [ours, theirs] = [(); 2].map(|()| Client::new(&*card, Quotas::NONE));
        assert!(ours.uar != theirs.uar && ours.pd != theirs.pd);
        let (page, cq) = (theirs.context.allocate(PAGE_SIZE).unwrap(), theirs.cq().unwrap());
        let (key, pair) =
            (theirs.region(0, 1, &[&page], Access::empty()).unwrap(), theirs.qp(QpType::Rc, cq.number()).unwrap());
        let freed = ours.context.allocate(PAGE_SIZE).unwrap().address();
        let entry_size = ours.context.query_device().unwrap().cqe_format.size();
        let commands = rig.model.counts().commands;
        let refusals = [
            refusal(ours.region(0, 1, &[&page], Access::empty())),
            refusal(ours.context.create_cq(&CqInit {
                ring: CqRing { entries: 2, entry_size, pages: vec![freed] },
                record: freed,
                uar: ours.uar,
                ignores_overrun: false,
            })),
            refusal(ours.context.create_qp(&pair.init)),
            refusal(ours.qp(QpType::Rc, cq.number())),
            refusal(ours.context.map_uar(theirs.uar)),
            refusal(ours.enter(pair.number, QpState::Reset)),
            refusal(ours.context.destroy_qp(pair.number)),
            refusal(ours.context.destroy_cq(cq.number())),
            refusal(ours.context.dereg_mr(key)),
            refusal(ours.context.dealloc_pd(theirs.pd)),
        ];
        assert!(
            refusals.iter().all(|(kind, text)| *kind == ErrorKind::Invalid && text.contains("this context")),
            "{refusals:?}"
        );
        assert_eq!(refusal(theirs.context.destroy_cq(cq.number())).0.errno(), libc::EBUSY);
        assert_eq!(refusal(theirs.context.dealloc_pd(theirs.pd)).0, ErrorKind::Busy);
        assert_eq!(rig.model.counts().commands, commands, "firmware heard of none");
    }
}

#[test]
fn a_quota_binds_its_own_context_and_frees_with_its_objects() {
    for rig in CARDS.map(Rig::new) {
        let card = rig.load();
        let (small, other) =
            (Client::new(&*card, Quotas { pages: 8, ..Quotas::each(1) }), Client::new(&*card, Quotas::NONE));
        let (page, cq) = (small.context.allocate(PAGE_SIZE).unwrap(), small.cq().unwrap());
        let _pair = small.qp(QpType::Ud, cq.number()).unwrap();
        assert!(
            refusal(small.region(0, 8 * PAGE_SIZE as u64, &[&page; 8], Access::empty())).1.contains("at most 8 pages")
        );
        let key = small.region(0, 1, &[&page], Access::empty()).unwrap();
        for (kind, text) in [
            refusal(small.context.alloc_uar()),
            refusal(small.context.alloc_pd()),
            refusal(small.cq()),
            refusal(small.qp(QpType::Ud, cq.number())),
            refusal(small.region(0, 1, &[&page], Access::empty())),
        ] {
            assert!(kind == ErrorKind::Exhausted && text.starts_with("a context has at most 1 "), "{text}");
        }
        other.qp(QpType::Ud, other.cq().unwrap().number()).unwrap();
        small.context.dereg_mr(key).unwrap();
        assert_ne!(small.region(0, 1, &[&page], Access::empty()).unwrap(), key, "a stale key does not fit");
    }
}

#[test]
fn wrong_attributes_never_reach_firmware() {
    for rig in CARDS.map(Rig::new) {
        let (card, _port) = rig.active();
        let client = Client::new(&*card, Quotas::NONE);
        let (page, cq) = (client.context.allocate(PAGE_SIZE).unwrap(), client.cq().unwrap());
        let pair = client.qp(QpType::Rc, cq.number()).unwrap();
        let (commands, init) =
            (rig.model.counts().commands, QpAttr { state: QpState::Init, port: 1, ..QpAttr::default() });
        let modify = |attr, mask| refusal(client.context.modify_qp(pair.number, &attr, mask));
        let create = |init| refusal(client.context.create_qp(&init));
        for ((kind, text), expected) in [
            (modify(init, M::STATE | M::PORT), "needs ACCESS_FLAGS, PKEY_INDEX"),
            (modify(init, TO_INIT | M::QKEY), "cannot be given QKEY"),
            (modify(QpAttr { state: QpState::Rts, ..init }, M::STATE), "no queue pair can go"),
            (modify(QpAttr { port: 0, ..init }, TO_INIT), "the port is 1 to"),
            (modify(QpAttr { pkey_index: 128, ..init }, TO_INIT), "no P_Key 128"),
            (create(QpInit { qp_type: QpType::Smi, ..pair.init.clone() }), "the card's owner's"),
            (create(QpInit { pages: Vec::new(), ..pair.init.clone() }), "pages, not 0"),
            (create(QpInit { record: pair.init.record + 2, ..pair.init.clone() }), "not aligned"),
            (create(QpInit { send: WqSize { entries: 3, stride: 64 }, ..pair.init.clone() }), "a power of two"),
            (refusal(client.region(0xfff, 2, &[&page], Access::empty())), "takes 2 pages"),
            (refusal(client.region(u64::MAX, 2, &[&page], Access::empty())), "length is"),
            (refusal(client.region(0, 2, &[&page], Access::REMOTE_WRITE)), "need local ones"),
        ] {
            assert!(kind == ErrorKind::Invalid && text.contains(expected), "{text}");
        }
        assert_eq!(rig.model.counts().commands, commands);
        client.loop_back(pair.number);
    }
}

#[test]
fn errors_and_their_events_stay_in_their_context() {
    for rig in CARDS.map(Rig::new) {
        let (mut card, _port) = rig.active();
        let [(faulty, mut faulty_cq, mut faulty_pair), (sound, mut cq, mut pair)] = [(); 2].map(|()| {
            let client = Client::new(&*card, Quotas::NONE);
            let cq = client.cq().unwrap();
            let pair = client.qp(QpType::Rc, cq.number()).unwrap();
            client.loop_back(pair.number);
            (client, cq, pair)
        });
        let page = sound.context.allocate(PAGE_SIZE).unwrap();
        let key = sound.region(0, 8, &[&page], Access::LOCAL_WRITE | Access::REMOTE_WRITE).unwrap();

        // The key is of another protection domain.
        faulty.write(&mut faulty_pair, b"evil", 0, key);
        assert!(next(&mut faulty_cq).error.is_some());
        faulty.await_event(&mut *card, Event::Qp(faulty_pair.number, QpEvent::AccessError));
        rig.model.fail_completion_queue(faulty_cq.number());
        faulty.await_event(&mut *card, Event::CqError(faulty_cq.number()));
        rig.model.fault_command(0, Fault::Fail(1));
        assert_eq!(refusal(faulty.context.destroy_qp(faulty_pair.number)).0, ErrorKind::Invalid);
        drop((faulty, faulty_cq, faulty_pair));

        cq.arm(0, &sound.doorbells);
        sound.write(&mut pair, b"good", 4, key);
        assert_eq!((next(&mut cq).error, page.read_be32(0), page.read_be32(4).to_be_bytes()), (None, 0, *b"good"));
        sound.await_event(&mut *card, Event::Completion(cq.number()));
        rig.model.set_cable(1, cards::Cable::Unplugged);
        sound.await_event(&mut *card, Event::Port(PortEvent::Down(1)));
        card.unload().unwrap();
        let mut heard = sound.heard.0.lock().unwrap().clone();
        heard.retain(|event| !matches!(event, Event::Port(_)));
        assert_eq!(heard, [Event::Completion(cq.number()), Event::DeviceFatal]);
        assert_eq!(refusal(sound.context.alloc_pd()).0, ErrorKind::Fatal);
        sound.context.destroy_qp(pair.number).unwrap();
        assert_eq!(rig.model.refusals(), []);
    }
}

#[test]
fn smps_are_answered_while_firmware_takes_a_second_over_a_client_s_command() {
    const SLOW: Duration = Duration::from_secs(1);
    for rig in PROFILES.map(Rig::new) {
        let (device, watch) = watch(rig.model.open());
        let mut card = connectx::load(device, &types(&[])).unwrap();
        let (mut port, mut peer) = (Mux::new(card.take_wire(1).unwrap()), rig.peer_wire());
        activate(&mut port);
        let client = Client::new(&*card, Quotas::NONE);
        let page = client.context.allocate(PAGE_SIZE).unwrap();
        client.region(0, 1, &[&page], Access::empty()).unwrap();

        // The client's second passes in real time. On a busy machine, its last half waits for the answers.
        let [is_waiting, are_answered] = [(); 2].map(|()| Arc::new(AtomicBool::new(false)));
        let (waiting, answered, waited) = (is_waiting.clone(), are_answered.clone(), Mutex::new(Duration::ZERO));
        let on_delay = move |pause| {
            if std::thread::current().name() == Some("client") {
                *waited.lock().unwrap() += pause;
                waiting.fetch_or(*waited.lock().unwrap() > SLOW / 100, SeqCst);
                support::wait_until("the answers", || answered.load(SeqCst) || *waited.lock().unwrap() < SLOW / 2);
                std::thread::sleep(pause);
            }
        };
        assert!(watch.on_delay.set(Box::new(on_delay)).is_ok());
        rig.model.fault_command(0, Fault::Slow(SLOW));
        std::thread::scope(|scope| {
            let register = || client.region(0, 1, &[&page], Access::empty());
            let registering = std::thread::Builder::new().name("client".into()).spawn_scoped(scope, register).unwrap();
            support::wait_until("the command", || is_waiting.load(SeqCst));
            for tid in 0..100 {
                send(&mut peer, &Address::DIRECTED, &node_query(&[1]).with_hop_pointer(1).with_tid(tid));
                let answer: Packet = next_mad(&mut peer, || poll(&mut port)).1;
                assert_eq!((answer.tid(), answer.payload::<NodeInfo>().node_guid()), (tid, CARD_GUID));
            }
            card.check_health().unwrap();
            port.wire().status().unwrap();
            assert!(!registering.is_finished());
            are_answered.store(true, SeqCst);
            registering.join().unwrap().unwrap();
        });
        assert_eq!(rig.model.refusals(), []);
    }
}
