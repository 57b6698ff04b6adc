/* Shared receive queues, UC, XRC, resized CQs and multicast. */
#include "rig.h"

void shared_receives(void) {
    enum { PART = SIZE / 8 };
    struct ibv_srq *srq = ibv_create_srq(near.pd, &(struct ibv_srq_init_attr){.attr = {7, 1, 0}});
    CHECK(srq);
    struct pair qps[2];
    for (int index = 0; index < 2; index++)
        qps[index] = join(make_qp(&near, IBV_QPT_RC, srq), make_qp(&far, IBV_QPT_RC, NULL));
    for (int part = 0; part < 7; part++) post_shared(srq, near.mr, part * PART, PART);
    /* Several times round the list. */
    for (int round = 0; round < 40; round++) {
        struct pair qp = qps[round % 3 == 0];
        fill(far.memory, PART, round);
        post(qp.far, far.mr, PART - round, plain_send());
        NEXT(far.cq, IBV_WC_SUCCESS);
        struct ibv_wc wc = NEXT(near.cq, IBV_WC_SUCCESS);
        CHECK(wc.qp_num == qp.near->qp_num && wc.byte_len == PART - round && wc.wr_id == round % 7 * PART);
        CHECK(holds(near.memory + wc.wr_id, wc.byte_len, round));
        post_shared(srq, near.mr, wc.wr_id, PART);
    }

    struct ibv_srq_attr attr = {.srq_limit = 5};
    EQUAL(ibv_modify_srq(srq, &attr, IBV_SRQ_LIMIT), 0);
    for (int left = 6; left >= 4; left--) {
        CHECK(!ibv_query_srq(srq, &attr) && attr.srq_limit == 5);
        post(qps[0].far, far.mr, 8, plain_send());
        NEXT(far.cq, IBV_WC_SUCCESS);
        NEXT(near.cq, IBV_WC_SUCCESS);
    }
    struct ibv_async_event event = next_event(&near);
    CHECK(event.event_type == IBV_EVENT_SRQ_LIMIT_REACHED && event.element.srq == srq);
    CHECK(!ibv_query_srq(srq, &attr) && attr.srq_limit == 0);

    /* The receives that are left stay for the other QP. */
    EQUAL(set_state(qps[0].near, IBV_QPS_ERR), 0);
    event = next_event(&near);
    CHECK(event.event_type == IBV_EVENT_QP_LAST_WQE_REACHED && event.element.qp == qps[0].near);
    post(qps[1].far, far.mr, 8, plain_send());
    EQUAL(NEXT(near.cq, IBV_WC_SUCCESS).qp_num, qps[1].near->qp_num);

    struct pair ud = join(make_qp(&near, IBV_QPT_UD, srq), make_qp(&far, IBV_QPT_UD, NULL));
    post(ud.far, far.mr, 100, datagram(&far, &near, ud.near));
    struct ibv_wc wc = NEXT(near.cq, IBV_WC_SUCCESS);
    CHECK(wc.src_qp == ud.far->qp_num && holds(near.memory + wc.wr_id + GRH, 100, 39));
}

void unreliable(void) {
    struct pair qps = connected(IBV_QPT_UC);
    /* Without a receive, or with a wrong key, a message is dropped and nobody is told. */
    fill(far.memory, SIZE, 1);
    post(qps.far, far.mr, 3000, plain_send());
    post(qps.far, far.mr, 3000, rdma(IBV_WR_RDMA_WRITE, near.memory + SIZE - 2000, near.mr->rkey));
    post(qps.far, far.mr, 1, rdma(IBV_WR_RDMA_WRITE, near.memory, near.mr->rkey));
    for (int count = 0; count < 3; count++) NEXT(far.cq, IBV_WC_SUCCESS);
    for (time_t end = time(NULL) + DEADLINE_SECONDS; !*(volatile char *)near.memory; usleep(200)) CHECK(time(NULL) < end);
    CHECK(near.memory[SIZE - 2000] == 0 && query(qps.near).qp_state == IBV_QPS_RTS);

    struct ibv_send_wr write = rdma(IBV_WR_RDMA_WRITE_WITH_IMM, near.memory + 5001, near.mr->rkey);
    write.imm_data = 0x12345678;
    post_receive(&near, qps.near, 0, 5000);
    post_receive(&near, qps.near, 1, 1);
    post(qps.far, far.mr, 4999, plain_send());
    post(qps.far, far.mr, 50000, write);
    EQUAL(NEXT(near.cq, IBV_WC_SUCCESS).byte_len, 4999);
    struct ibv_wc wc = NEXT(near.cq, IBV_WC_SUCCESS);
    CHECK(wc.opcode == IBV_WC_RECV_RDMA_WITH_IMM && wc.imm_data == 0x12345678 && wc.byte_len == 50000);
    CHECK(holds(near.memory, 4999, 1) && holds(near.memory + 5001, 50000, 1));
}

static struct ibv_xrcd *make_xrcd(void) {
    struct ibv_xrcd_init_attr init = {IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT};
    struct ibv_xrcd *xrcd = ibv_open_xrcd(near.context, &init);
    CHECK(xrcd);
    return xrcd;
}

/* One target QP serves SRQs that each have a PD and a CQ of their own, but none outside its XRC domain. */
void extended(void) {
    struct ibv_xrcd *xrcd = make_xrcd();
    struct {
        struct ibv_cq *cq;
        struct ibv_mr *mr;
        struct ibv_srq *srq;
        uint32_t number;
    } to[3];
    for (int index = 0; index < 3; index++) {
        struct ibv_srq_init_attr_ex init = {
            .attr = {4, 1, 0}, .srq_type = IBV_SRQT_XRC, .xrcd = index < 2 ? xrcd : make_xrcd(),
            .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ};
        CHECK(init.pd = ibv_alloc_pd(near.context));
        CHECK(init.cq = to[index].cq = ibv_create_cq(near.context, 7, NULL, NULL, 0));
        CHECK(to[index].mr = ibv_reg_mr(init.pd, calloc(SIZE, 1), SIZE, IBV_ACCESS_LOCAL_WRITE | RIGHTS));
        CHECK(to[index].srq = ibv_create_srq_ex(near.context, &init));
        EQUAL(ibv_get_srq_num(to[index].srq, &to[index].number), 0);
        post_shared(to[index].srq, to[index].mr, index, 5000);
    }
    struct ibv_qp_init_attr_ex init = {.qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = xrcd};
    struct ibv_qp *target = ibv_create_qp_ex(near.context, &init);
    CHECK(target);
    struct ibv_qp *sender = join(target, make_qp(&far, IBV_QPT_XRC_SEND, NULL)).far;

    for (int index = 0; index < 2; index++) {
        unsigned char *memory = to[index].mr->addr;
        struct ibv_srq_attr attr = {.srq_limit = 1};
        CHECK(!ibv_modify_srq(to[index].srq, &attr, IBV_SRQ_LIMIT) && !ibv_query_srq(to[index].srq, &attr));
        EQUAL(attr.srq_limit, 1);
        struct ibv_send_wr wrs[] = {
            plain_send(), rdma(IBV_WR_RDMA_WRITE, memory + 9000, to[index].mr->rkey),
            rdma(IBV_WR_RDMA_READ, memory + 9000, to[index].mr->rkey)};
        for (int step = 0; step < 3; step++) {
            fill(far.memory, 5000, 3 * index + step);
            wrs[step].qp_type.xrc.remote_srqn = to[index].number;
            post(sender, far.mr, 5000, wrs[step]);
            NEXT(far.cq, IBV_WC_SUCCESS);
        }
        struct ibv_wc wc = NEXT(to[index].cq, IBV_WC_SUCCESS);
        CHECK(wc.wr_id == index && wc.qp_num == target->qp_num && holds(memory + index, 5000, 3 * index));
        CHECK(holds(memory + 9000, 5000, 3 * index + 1) && holds(far.memory, 5000, 3 * index + 1));
        EQUAL(next_event(&near).event_type, IBV_EVENT_SRQ_LIMIT_REACHED);
    }
    post(sender, far.mr, 8, (struct ibv_send_wr){.opcode = IBV_WR_SEND, .qp_type.xrc.remote_srqn = to[2].number});
    NEXT(far.cq, IBV_WC_REM_INV_REQ_ERR);
    CHECK(stays_empty(to[2].cq));
}

/* Completions that are unread at a resize stay, in order, wherever in their laps the two rings are. */
void resizing(void) {
    struct pair qps = connected(IBV_QPT_RC);
    static const int sizes[] = {15, 200, 7, 31, 15, 1000, 7, 63};
    uint64_t posted = 0, polled = 0;
    for (size_t step = 0; step < sizeof sizes / sizeof *sizes; step++) {
        for (int count = 0; count < 23 + 3; count++) {
            post_receive(&near, qps.near, posted++, 1);
            post(qps.far, far.mr, 1, plain_send());
            NEXT(far.cq, IBV_WC_SUCCESS);
            while (count < 23 && polled < posted) EQUAL(NEXT(near.cq, IBV_WC_SUCCESS).wr_id, polled++);
        }
        CHECK(!ibv_resize_cq(near.cq, sizes[step]) && near.cq->cqe >= sizes[step]);
    }
    while (polled < posted) EQUAL(NEXT(near.cq, IBV_WC_SUCCESS).wr_id, polled++);
    CHECK(stays_empty(near.cq));
}

/* The first two QPs send. The second does not want its own packets, and the last leaves the group in between. */
void multicast(void) {
    union ibv_gid gid = {.raw = {0xff, 0x12, [15] = 7}};
    struct ibv_ah_attr address = {.dlid = 0xc100, .is_global = 1, .grh.dgid = gid, .port_num = 1};
    struct ibv_send_wr wr = {.opcode = IBV_WR_SEND, .wr.ud = {ibv_create_ah(near.pd, &address), 0xffffff, QKEY}};
    struct ibv_qp *qps[3];
    for (int index = 0; index < 3; index++) {
        struct ibv_qp_init_attr_ex init = {
            .send_cq = near.cq, .recv_cq = ibv_create_cq(near.context, 7, NULL, NULL, 0), .cap = {4, 4, 1, 1},
            .qp_type = IBV_QPT_UD, .pd = near.pd, .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS,
            .create_flags = index == 1 ? IBV_QP_CREATE_BLOCK_SELF_MCAST_LB : 0};
        CHECK(qps[index] = ibv_create_qp_ex(near.context, &init));
        start_receiving(qps[index], &near, 0);
        start_sending(qps[index]);
        EQUAL(ibv_attach_mcast(qps[index], &gid, address.dlid), 0);
        for (int sender = 0; sender < 2; sender++) post_receive(&near, qps[index], 1000 * (1 + 2 * index + sender), 1000);
    }
    for (int sender = 0; sender < 2; sender++) {
        fill(near.memory, 500, sender);
        post(qps[sender], near.mr, 500, wr);
        NEXT(near.cq, IBV_WC_SUCCESS);
        for (int index = 0; index < (sender ? 1 : 3); index++) {
            struct ibv_wc wc = NEXT(qps[index]->recv_cq, IBV_WC_SUCCESS);
            CHECK(wc.src_qp == qps[sender]->qp_num && wc.slid == near.lid && wc.wc_flags & IBV_WC_GRH);
            CHECK(!memcmp(near.memory + wc.wr_id + 24, &gid, 16) && holds(near.memory + wc.wr_id + GRH, 500, sender));
        }
        if (!sender) EQUAL(ibv_detach_mcast(qps[2], &gid, address.dlid), 0);
    }
    for (int index = 0; index < 3; index++) CHECK(stays_empty(qps[index]->recv_cq));
}
