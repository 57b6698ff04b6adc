#include "rig.h"

struct side near, far;
uint8_t ack_timeout = 19;

void fail(const char *file, int line, const char *what, long found, long wanted) {
    fprintf(stderr, "%s:%d: %s: found %#lx, wanted %#lx (errno %d)\n", file, line, what, found, wanted, errno);
    exit(1);
}

void equal(const char *file, int line, const char *what, long found, long wanted) {
    if (found != wanted) fail(file, line, what, found, wanted);
}

struct ibv_wc next(const char *file, int line, struct ibv_cq *cq, enum ibv_wc_status wanted) {
    struct ibv_wc wc = {0};
    int count;
    for (time_t end = time(NULL) + DEADLINE_SECONDS; !(count = ibv_poll_cq(cq, 1, &wc)) && time(NULL) < end;) usleep(200);
    equal(file, line, "completions", count, 1);
    equal(file, line, "status", wc.status, wanted);
    return wc;
}

int stays_empty(struct ibv_cq *cq) {
    struct ibv_wc wc;
    usleep(100 * 1000);
    return ibv_poll_cq(cq, 1, &wc) == 0;
}

/* Port events, which the subnet manager causes at any time, are passed over. */
struct ibv_async_event next_event(struct side *side) {
    struct ibv_async_event event;
    do {
        EQUAL(poll(&(struct pollfd){side->context->async_fd, POLLIN, 0}, 1, DEADLINE_SECONDS * 1000), 1);
        EQUAL(ibv_get_async_event(side->context, &event), 0);
        ibv_ack_async_event(&event);
    } while (event.event_type >= IBV_EVENT_PORT_ACTIVE && event.event_type <= IBV_EVENT_SM_CHANGE);
    return event;
}

/* No two pages are alike. */
static unsigned char pattern(size_t at, unsigned seed) { return at * 7 + at / 251 + seed * 13; }

void fill(unsigned char *memory, size_t len, unsigned seed) {
    for (size_t at = 0; at < len; at++) memory[at] = pattern(at, seed);
}

int holds(const unsigned char *memory, size_t len, unsigned seed) {
    for (size_t at = 0; at < len; at++)
        if (memory[at] != pattern(at, seed)) return 0;
    return 1;
}

struct ibv_qp *make_qp(struct side *side, enum ibv_qp_type type, struct ibv_srq *srq) {
    unsigned receives = srq || type == IBV_QPT_XRC_SEND ? 0 : 1;
    struct ibv_qp_init_attr init = {
        .send_cq = side->cq, .recv_cq = side->cq, .srq = srq, .qp_type = type, .cap = {32, 32 * receives, 1, receives}};
    struct ibv_qp *qp = ibv_create_qp(side->pd, &init);
    CHECK(qp);
    return qp;
}

int set_state(struct ibv_qp *qp, enum ibv_qp_state state) {
    return ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = state}, IBV_QP_STATE);
}

struct ibv_qp_attr query(struct ibv_qp *qp) {
    struct ibv_qp_attr attr = {0};
    EQUAL(ibv_query_qp(qp, &attr, IBV_QP_STATE | IBV_QP_AV, &(struct ibv_qp_init_attr){0}), 0);
    return attr;
}

void start_receiving(struct ibv_qp *qp, struct side *peer, uint32_t peer_qpn) {
    int ud = qp->qp_type == IBV_QPT_UD, responds = qp->qp_type == IBV_QPT_RC || qp->qp_type == IBV_QPT_XRC_RECV;
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_INIT, .port_num = 1, .qkey = QKEY,
        .qp_access_flags = responds ? RIGHTS : IBV_ACCESS_REMOTE_WRITE,
        .path_mtu = IBV_MTU_1024, .dest_qp_num = peer_qpn, .rq_psn = PSN, .max_dest_rd_atomic = 8, .min_rnr_timer = 14,
        .ah_attr = {.dlid = peer->lid, .sl = 1, .port_num = 1}};
    int mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | (ud ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
    EQUAL(ibv_modify_qp(qp, &attr, mask), 0);
    attr.qp_state = IBV_QPS_RTR;
    mask = ud ? 0 : IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
    mask |= responds ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0;
    EQUAL(ibv_modify_qp(qp, &attr, IBV_QP_STATE | mask), 0);
}

void start_sending(struct ibv_qp *qp) {
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_RTS, .sq_psn = PSN, .timeout = ack_timeout, .retry_cnt = 6, .rnr_retry = 7, .max_rd_atomic = 4};
    int mask = qp->qp_type == IBV_QPT_XRC_RECV ? IBV_QP_TIMEOUT : 0;
    if (qp->qp_type == IBV_QPT_RC || qp->qp_type == IBV_QPT_XRC_SEND)
        mask = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
    EQUAL(ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN | mask), 0);
}

struct pair join(struct ibv_qp *on_near, struct ibv_qp *on_far) {
    start_receiving(on_near, &far, on_far->qp_num);
    start_receiving(on_far, &near, on_near->qp_num);
    start_sending(on_near);
    start_sending(on_far);
    return (struct pair){on_near, on_far};
}

struct pair connected(enum ibv_qp_type type) { return join(make_qp(&near, type, NULL), make_qp(&far, type, NULL)); }

/* A receive's id is its offset. */
void post_receive(struct side *side, struct ibv_qp *qp, size_t offset, uint32_t len) {
    struct ibv_sge sge = {(uintptr_t)side->memory + offset, len, side->mr->lkey};
    struct ibv_recv_wr wr = {.wr_id = offset, .sg_list = &sge, .num_sge = 1}, *bad;
    EQUAL(ibv_post_recv(qp, &wr, &bad), 0);
}

void post_shared(struct ibv_srq *srq, struct ibv_mr *mr, size_t offset, uint32_t len) {
    struct ibv_sge sge = {(uintptr_t)mr->addr + offset, len, mr->lkey};
    struct ibv_recv_wr wr = {.wr_id = offset, .sg_list = &sge, .num_sge = 1}, *bad;
    EQUAL(ibv_post_srq_recv(srq, &wr, &bad), 0);
}

void post(struct ibv_qp *qp, struct ibv_mr *mr, uint32_t len, struct ibv_send_wr wr) {
    struct ibv_sge sge = {mr ? (uintptr_t)mr->addr : 0, len, mr ? mr->lkey : 0};
    struct ibv_send_wr *bad;
    wr.sg_list = &sge, wr.num_sge = mr != NULL, wr.send_flags |= IBV_SEND_SIGNALED;
    EQUAL(ibv_post_send(qp, &wr, &bad), 0);
}

struct ibv_send_wr plain_send(void) { return (struct ibv_send_wr){.opcode = IBV_WR_SEND}; }

struct ibv_send_wr rdma(enum ibv_wr_opcode opcode, const void *address, uint32_t rkey) {
    return (struct ibv_send_wr){.opcode = opcode, .wr.rdma = {(uintptr_t)address, rkey}};
}

struct ibv_send_wr datagram(struct side *from, struct side *to, struct ibv_qp *qp) {
    struct ibv_ah *ah = ibv_create_ah(from->pd, &(struct ibv_ah_attr){.dlid = to->lid, .port_num = 1});
    CHECK(ah);
    return (struct ibv_send_wr){.opcode = IBV_WR_SEND, .wr.ud = {ah, qp->qp_num, QKEY}};
}
