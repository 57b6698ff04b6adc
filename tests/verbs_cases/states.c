/* A queue pair's attributes and states. */
#include "rig.h"

/* A message from the near end arrives whole. */
static void carries(struct pair qps, unsigned seed) {
    fill(near.memory, 3000, seed);
    post_receive(&far, qps.far, 0, 3000);
    post(qps.near, near.mr, 3000, plain_send());
    NEXT(near.cq, IBV_WC_SUCCESS);
    EQUAL(NEXT(far.cq, IBV_WC_SUCCESS).byte_len, 3000);
    CHECK(holds(far.memory, 3000, seed));
}

void attributes(void) {
    struct pair qps = {make_qp(&near, IBV_QPT_RC, NULL), make_qp(&far, IBV_QPT_RC, NULL)};
    start_receiving(qps.near, &far, qps.far->qp_num);
    start_receiving(qps.far, &near, qps.near->qp_num);
    start_sending(qps.far);
    EQUAL(query(qps.near).qp_state, IBV_QPS_RTR);
    post(qps.far, far.mr, 5000, rdma(IBV_WR_RDMA_WRITE, near.memory, near.mr->rkey));
    NEXT(far.cq, IBV_WC_SUCCESS);
    EQUAL(next_event(&near).event_type, IBV_EVENT_COMM_EST);
    start_sending(qps.near);
    carries(qps, 1);

    struct ibv_qp_attr attr = query(qps.near);
    EQUAL(attr.qp_state, IBV_QPS_RTS);
    EQUAL(attr.path_mtu, IBV_MTU_1024);
    EQUAL(attr.dest_qp_num, qps.far->qp_num);
    EQUAL(attr.sq_psn, (PSN + 3) & 0xffffff);
    EQUAL(attr.rq_psn, (PSN + 5) & 0xffffff);
    EQUAL(attr.qp_access_flags & RIGHTS, RIGHTS);
    CHECK(attr.ah_attr.dlid == far.lid && attr.ah_attr.sl == 1 && attr.port_num == 1);
    CHECK(attr.timeout == 19 && attr.retry_cnt == 6 && attr.rnr_retry == 7 && attr.min_rnr_timer == 14);
    CHECK(attr.max_rd_atomic == 4 && attr.max_dest_rd_atomic == 8);

    /* Only what the mask names changes. */
    attr = (struct ibv_qp_attr){.qp_state = IBV_QPS_RTS, .min_rnr_timer = 20, .qp_access_flags = IBV_ACCESS_REMOTE_READ};
    EQUAL(ibv_modify_qp(qps.near, &attr, IBV_QP_STATE | IBV_QP_MIN_RNR_TIMER), 0);
    CHECK(query(qps.near).min_rnr_timer == 20 && (query(qps.near).qp_access_flags & RIGHTS) == RIGHTS);
    EQUAL(ibv_modify_qp(qps.near, &attr, IBV_QP_STATE | IBV_QP_ACCESS_FLAGS), 0);
    post(qps.far, far.mr, 8, rdma(IBV_WR_RDMA_READ, near.memory, near.mr->rkey));
    NEXT(far.cq, IBV_WC_SUCCESS);
    post(qps.far, far.mr, 8, rdma(IBV_WR_RDMA_WRITE, near.memory, near.mr->rkey));
    NEXT(far.cq, IBV_WC_REM_INV_REQ_ERR);
    EQUAL(next_event(&near).event_type, IBV_EVENT_QP_REQ_ERR);
    EQUAL(query(qps.near).qp_state, IBV_QPS_ERR);
}

void draining(void) {
    struct pair qps = connected(IBV_QPT_RC);
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1, .retry_cnt = 2};
    if (!near.is_mlx4) {
        /* Linux has no command for it. */
        EQUAL(ibv_modify_qp(qps.near, &attr, IBV_QP_STATE), EINVAL);
        return;
    }
    /* This send is under way for as long as the peer has no receive. */
    post(qps.near, near.mr, 8, plain_send());
    EQUAL(ibv_modify_qp(qps.near, &attr, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY), 0);
    CHECK(query(qps.near).qp_state == IBV_QPS_SQD && query(qps.near).sq_draining);
    post(qps.near, near.mr, 16, plain_send());
    post_receive(&far, qps.far, 0, 16);
    post_receive(&far, qps.far, 16, 16);
    EQUAL(NEXT(far.cq, IBV_WC_SUCCESS).byte_len, 8);
    NEXT(near.cq, IBV_WC_SUCCESS);
    EQUAL(next_event(&near).event_type, IBV_EVENT_SQ_DRAINED);
    CHECK(!query(qps.near).sq_draining && stays_empty(far.cq));

    post(qps.far, far.mr, 8, rdma(IBV_WR_RDMA_READ, near.memory, near.mr->rkey));
    NEXT(far.cq, IBV_WC_SUCCESS);
    EQUAL(ibv_modify_qp(qps.near, &attr, IBV_QP_STATE | IBV_QP_RETRY_CNT), 0);
    CHECK(query(qps.near).retry_cnt == 2 && query(qps.near).rnr_retry == 7);
    EQUAL(set_state(qps.near, IBV_QPS_RTS), 0);
    EQUAL(NEXT(far.cq, IBV_WC_SUCCESS).byte_len, 16);
    NEXT(near.cq, IBV_WC_SUCCESS);
}

/* On UD and UC a failed send stops only the send queue, which can be started again. */
void send_errors(void) {
    for (int ud = 0; ud < 2; ud++) {
        struct pair qps = connected(ud ? IBV_QPT_UD : IBV_QPT_UC);
        struct ibv_send_wr out = ud ? datagram(&near, &far, qps.far) : plain_send();
        post(qps.near, &(struct ibv_mr){.addr = near.memory + SIZE, .lkey = near.mr->lkey}, 8, out);
        post(qps.near, near.mr, 8, out);
        NEXT(near.cq, IBV_WC_LOC_PROT_ERR);
        NEXT(near.cq, IBV_WC_WR_FLUSH_ERR);
        EQUAL(query(qps.near).qp_state, IBV_QPS_SQE);

        post_receive(&near, qps.near, 100, 100);
        post(qps.far, far.mr, 8, ud ? datagram(&far, &near, qps.near) : plain_send());
        NEXT(far.cq, IBV_WC_SUCCESS);
        EQUAL(NEXT(near.cq, IBV_WC_SUCCESS).wr_id, 100);

        EQUAL(set_state(qps.near, IBV_QPS_RTS), 0);
        post_receive(&far, qps.far, 0, 100);
        post(qps.near, near.mr, 9, out);
        NEXT(near.cq, IBV_WC_SUCCESS);
        EQUAL(NEXT(far.cq, IBV_WC_SUCCESS).byte_len, ud * GRH + 9);
    }
}

void flushing(void) {
    struct pair qps = connected(IBV_QPT_RC);
    carries(qps, 1);
    post(qps.near, near.mr, 8, (struct ibv_send_wr){.wr_id = 1, .opcode = IBV_WR_SEND});
    post_receive(&near, qps.near, 2, 8);
    EQUAL(set_state(qps.near, IBV_QPS_ERR), 0);
    EQUAL(NEXT(near.cq, IBV_WC_WR_FLUSH_ERR).wr_id + NEXT(near.cq, IBV_WC_WR_FLUSH_ERR).wr_id, 3);
    post(qps.near, near.mr, 8, (struct ibv_send_wr){.wr_id = 4, .opcode = IBV_WR_SEND});
    EQUAL(NEXT(near.cq, IBV_WC_WR_FLUSH_ERR).wr_id, 4);
    post_receive(&near, qps.near, 5, 8);
    EQUAL(NEXT(near.cq, IBV_WC_WR_FLUSH_ERR).wr_id, 5);

    /* A reset drops what is posted without a word, and the QPs can be connected again. */
    post_receive(&far, qps.far, 6, 8);
    CHECK(!set_state(qps.near, IBV_QPS_RESET) && !set_state(qps.far, IBV_QPS_RESET));
    EQUAL(query(qps.near).qp_state, IBV_QPS_RESET);
    carries(join(qps.near, qps.far), 2);
    CHECK(stays_empty(near.cq) && stays_empty(far.cq));
}
