/* Each firmware command of the verbs, with a value of its own in every field, for tests/guest_vfio to compare ours with
 * Linux's. No packet is sent, so the order is always the same, and the port need not be active. */
#include "rig.h"

enum { PAGE = 4096, MARK = 0x600dcafe };

/* Its Q_Key shows in the trace where the commands to compare begin, and where they end. */
static void mark(struct ibv_qp *qp) {
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT, .port_num = 1, .qkey = MARK};
    EQUAL(ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY), 0);
}

enum {
    PLACE = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY | IBV_QP_ACCESS_FLAGS,
    PEER = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN,
    RESPONDER = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
    REQUESTER = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
    RUNNING = IBV_QP_QKEY | IBV_QP_ACCESS_FLAGS | IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE | IBV_QP_MIN_RNR_TIMER,
};

/* Leaves out what the type of queue pair lacks. For XRC, the driver does that. */
static void change(struct ibv_qp *qp, struct ibv_qp_attr attr, enum ibv_qp_state state, int mask) {
    if (qp->qp_type == IBV_QPT_UD) mask &= IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY | IBV_QP_SQ_PSN | IBV_QP_EN_SQD_ASYNC_NOTIFY;
    if (qp->qp_type != IBV_QPT_UD) mask &= ~IBV_QP_QKEY;
    if (qp->qp_type == IBV_QPT_UC) mask &= ~(RESPONDER | REQUESTER);
    attr.qp_state = state;
    EQUAL(ibv_modify_qp(qp, &attr, IBV_QP_STATE | mask), 0);
}

/* Through every state, with the attributes that each change needs, and with those of `optional` that it allows. */
static void walk(struct ibv_qp *qp, int optional) {
    CHECK(qp);
    struct ibv_qp_attr attr = {
        .port_num = 1, .pkey_index = 3, .qkey = QKEY, .qp_access_flags = RIGHTS, .path_mtu = IBV_MTU_512,
        .dest_qp_num = 0x123456, .rq_psn = 0xabcdef, .sq_psn = 0x654321, .max_rd_atomic = 3, .max_dest_rd_atomic = 5,
        .min_rnr_timer = 13, .timeout = 21, .retry_cnt = 5, .rnr_retry = 6, .en_sqd_async_notify = 1,
        .ah_attr = {.grh = {{.raw = {0xfe, 0xc0, [15] = 1}}, 0xabcde, 0, 9, 0xc3}, .is_global = !!optional, .dlid = 0x1357,
                    .sl = 9, .src_path_bits = 0x15, .static_rate = IBV_RATE_20_GBPS, .port_num = 1},
        .path_mig_state = IBV_MIG_REARM, .alt_port_num = 1, .alt_pkey_index = 5, .alt_timeout = 11,
        .alt_ah_attr = {.grh = {{.raw = {0xfe, 0xc0, [15] = 2}}, 0x54321, 0, 7, 0x3c}, .is_global = 1, .dlid = 0x2468,
                        .sl = 6, .src_path_bits = 0x2a, .static_rate = IBV_RATE_100_GBPS, .port_num = 1}};
    change(qp, attr, IBV_QPS_INIT, PLACE);
    change(qp, attr, IBV_QPS_INIT, optional & PLACE);
    change(qp, attr, IBV_QPS_RTR, PEER | RESPONDER | (optional & ((PLACE & ~IBV_QP_PORT) | IBV_QP_ALT_PATH)));
    change(qp, attr, IBV_QPS_RTS, REQUESTER | IBV_QP_SQ_PSN | (optional & RUNNING));
    change(qp, attr, IBV_QPS_RTS, optional & RUNNING);
    if (near.is_mlx4) {
        int is_reliable = qp->qp_type != IBV_QPT_UC && qp->qp_type != IBV_QPT_UD;
        int more = is_reliable ? IBV_QP_PORT | IBV_QP_AV | RESPONDER | REQUESTER : 0;
        change(qp, attr, IBV_QPS_SQD, optional & IBV_QP_EN_SQD_ASYNC_NOTIFY);
        change(qp, attr, IBV_QPS_SQD, (optional & (RUNNING | IBV_QP_PKEY_INDEX | more)) | (more & IBV_QP_PORT));
        change(qp, attr, IBV_QPS_RTS, optional & RUNNING);
    }
    struct ibv_qp_attr found = query(qp);
    CHECK(found.qp_state == IBV_QPS_RTS && found.sq_psn == attr.sq_psn && found.port_num == 1);
    if (qp->qp_type != IBV_QPT_UD) CHECK(found.ah_attr.dlid == 0x1357 && found.ah_attr.is_global == !!optional);
    change(qp, attr, IBV_QPS_ERR, 0);
    change(qp, attr, IBV_QPS_RESET, 0);
    EQUAL(ibv_destroy_qp(qp), 0);
}

static struct ibv_qp *qp_of(enum ibv_qp_type type, struct ibv_cq *cq, struct ibv_srq *srq, uint32_t flags) {
    unsigned receives = srq || type == IBV_QPT_XRC_SEND ? 0 : 1;
    struct ibv_qp_init_attr_ex init = {
        .send_cq = near.cq, .recv_cq = cq, .srq = srq, .cap = {50, 20 * receives, 5, 3 * receives}, .qp_type = type,
        .pd = near.pd, .create_flags = flags, .comp_mask = IBV_QP_INIT_ATTR_PD | (flags ? IBV_QP_INIT_ATTR_CREATE_FLAGS : 0)};
    return ibv_create_qp_ex(near.context, &init);
}

static struct ibv_qp *target_in(struct ibv_xrcd *xrcd) {
    struct ibv_qp_init_attr_ex init = {.qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = xrcd};
    return ibv_create_qp_ex(near.context, &init);
}

static void limit_and_destroy(struct ibv_srq *srq) {
    struct ibv_srq_attr attr = {.srq_limit = 9};
    CHECK(srq && !ibv_modify_srq(srq, &attr, IBV_SRQ_LIMIT) && !ibv_query_srq(srq, &attr) && attr.srq_limit == 9);
    EQUAL(ibv_destroy_srq(srq), 0);
}

/* The send fails on its key. */
static void recover_and_join_groups(struct ibv_cq *cq) {
    struct ibv_qp *qps[] = {qp_of(IBV_QPT_UD, cq, NULL, 0), qp_of(IBV_QPT_UD, cq, NULL, IBV_QP_CREATE_BLOCK_SELF_MCAST_LB)};
    union ibv_gid gid = {.raw = {0xff, 0x12, 0x34, [15] = 7}};
    CHECK(qps[0] && qps[1]);
    for (int index = 0; index < 2; index++) start_receiving(qps[index], &near, 0), start_sending(qps[index]);
    post(qps[0], &(struct ibv_mr){.addr = near.memory + SIZE, .lkey = near.mr->lkey}, 8, datagram(&near, &(struct side){.lid = 1}, qps[1]));
    NEXT(near.cq, IBV_WC_LOC_PROT_ERR);
    EQUAL(query(qps[0]).qp_state, IBV_QPS_SQE);
    change(qps[0], (struct ibv_qp_attr){.qkey = QKEY + 1}, IBV_QPS_RTS, IBV_QP_QKEY);
    for (int index = 0; index < 2; index++) EQUAL(ibv_attach_mcast(qps[index], &gid, 0xc100), 0);
    for (int index = 0; index < 2; index++) CHECK(!ibv_detach_mcast(qps[index], &gid, 0xc100) && !ibv_destroy_qp(qps[index]));
}

/* Registering again comes last, since the two drivers do it with different commands. */
static void keys(void) {
    unsigned char *page = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int type = IBV_MW_TYPE_1; type <= IBV_MW_TYPE_2 && !lacks_windows(); type++) {
        struct ibv_mw *mw = ibv_alloc_mw(near.pd, type);
        CHECK(mw && !ibv_dealloc_mw(mw));
    }
    static const int rights[] = {0, IBV_ACCESS_REMOTE_READ, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND, IBV_ACCESS_LOCAL_WRITE | RIGHTS};
    struct ibv_mr *mr = NULL;
    for (int index = 0; index < 4; index++) {
        CHECK(!mr || !ibv_dereg_mr(mr));
        CHECK(mr = (ibv_reg_mr_iova)(near.pd, page + 0x123, 0x456, 0x789abcdef123, rights[index]));
    }
    CHECK(!ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, IBV_ACCESS_LOCAL_WRITE) && !ibv_dereg_mr(mr));
}

void firmware_commands(void) {
    struct ibv_qp *marks[] = {make_qp(&near, IBV_QPT_UD, NULL), make_qp(&near, IBV_QPT_UD, NULL)};
    /* Each driver makes its own placeholders for XRC, at its own time. */
    struct ibv_xrcd *xrcd = ibv_open_xrcd(near.context, &(struct ibv_xrcd_init_attr){IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT});
    CHECK(xrcd && target_in(xrcd));
    mark(marks[0]);

    struct ibv_cq *cq = ibv_create_cq(near.context, 100, NULL, NULL, 0);
    struct ibv_srq *srq = ibv_create_srq(near.pd, &(struct ibv_srq_init_attr){.attr = {30, 3, 0}});
    CHECK(cq && srq && !ibv_resize_cq(cq, 300));
    static const enum ibv_qp_type types[] = {IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD, IBV_QPT_XRC_SEND};
    for (int all = 0; all < 2; all++) {
        int optional = all ? ~0 : 0;
        for (int index = 0; index < 4; index++) walk(qp_of(types[index], cq, NULL, 0), optional);
        walk(qp_of(all ? IBV_QPT_RC : IBV_QPT_UD, cq, srq, 0), optional);
        walk(target_in(xrcd), optional);
    }
    limit_and_destroy(srq);
    limit_and_destroy(ibv_create_srq_ex(near.context, &(struct ibv_srq_init_attr_ex){
        .attr = {30, 3, 0}, .srq_type = IBV_SRQT_XRC, .xrcd = xrcd, .pd = near.pd, .cq = cq,
        .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ}));
    recover_and_join_groups(cq);
    EQUAL(ibv_destroy_cq(cq), 0);
    keys();
    mark(marks[1]);
}
