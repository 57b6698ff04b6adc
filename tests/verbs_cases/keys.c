/* Memory regions and windows. */
#include "rig.h"

enum { PAGE = 4096 };

/* The far end writes through a key, and the near end's memory shows it. */
static void writes(struct pair qps, const void *address, uint32_t rkey, const unsigned char *memory, uint32_t len) {
    static unsigned seed;
    fill(far.memory, len, ++seed);
    post(qps.far, far.mr, len, rdma(IBV_WR_RDMA_WRITE, address, rkey));
    NEXT(far.cq, IBV_WC_SUCCESS);
    CHECK(holds(memory, len, seed));
}

/* That ends the connection. */
static void is_denied(struct pair qps, enum ibv_wr_opcode opcode, const void *address, uint32_t rkey, uint32_t len) {
    post(qps.far, far.mr, len, rdma(opcode, address, rkey));
    NEXT(far.cq, IBV_WC_REM_ACCESS_ERR);
    EQUAL(next_event(&near).event_type, IBV_EVENT_QP_ACCESS_ERR);
}

/* Regions start and end anywhere in their pages, and have those addresses or others. The bytes beside them stay. */
void any_alignment(void) {
    struct pair qps = connected(IBV_QPT_RC);
    unsigned char *pages = mmap(NULL, 20 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    /* Touched out of order, so that neighbours lie apart in physical memory. */
    for (int page = 0; page < 20; page++) pages[page * 7 % 20 * PAGE] = 1;
    static const uint32_t shapes[][2] = {{1, 1}, {4095, 2}, {4093, 3 * PAGE}, {2 * PAGE + 63, 15 * PAGE - 1}, {PAGE, PAGE}};
    for (size_t index = 0; index < sizeof shapes / sizeof *shapes; index++) {
        unsigned char *start = pages + shapes[index][0];
        uint32_t len = shapes[index][1];
        /* The low bits stay, since mlx4_ib chooses its page size by `start` and the card goes by the other address. */
        uint64_t iova = (uintptr_t)start + ((uint64_t)(index % 2) << 48);
        struct ibv_mr *mr = ibv_reg_mr_iova(near.pd, start, len, iova, IBV_ACCESS_LOCAL_WRITE | RIGHTS);
        CHECK(mr);
        memset(pages, 0xee, 20 * PAGE);
        writes(qps, (void *)iova, mr->rkey, start, len);
        CHECK(start[-1] == 0xee && start[len] == 0xee);
        post(qps.near, &(struct ibv_mr){.addr = (void *)iova, .lkey = mr->lkey}, len,
             rdma(IBV_WR_RDMA_WRITE, far.memory + 1, far.mr->rkey));
        NEXT(near.cq, IBV_WC_SUCCESS);
        CHECK(!memcmp(far.memory + 1, start, len));
        if (index == 2) is_denied(connected(IBV_QPT_RC), IBV_WR_RDMA_WRITE, (void *)iova, mr->rkey, len + 1);
        EQUAL(ibv_dereg_mr(mr), 0);
    }
}

void registering_again(void) {
    unsigned char *other = calloc(SIZE, 1);
    struct pair qps = connected(IBV_QPT_RC);
    EQUAL(ibv_rereg_mr(near.mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, other + 3, 30000, 0), 0);
    writes(qps, other + 3, near.mr->rkey, other + 3, 30000);
    is_denied(qps, IBV_WR_RDMA_WRITE, near.memory, near.mr->rkey, 8);

    qps = connected(IBV_QPT_RC);
    int rights = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ;
    EQUAL(ibv_rereg_mr(near.mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, rights), 0);
    post(qps.far, far.mr, 8, rdma(IBV_WR_RDMA_READ, other + 3, near.mr->rkey));
    NEXT(far.cq, IBV_WC_SUCCESS);
    is_denied(qps, IBV_WR_RDMA_WRITE, other + 3, near.mr->rkey, 8);

    EQUAL(ibv_rereg_mr(near.mr, IBV_REREG_MR_CHANGE_PD, ibv_alloc_pd(near.context), NULL, 0, 0), 0);
    is_denied(connected(IBV_QPT_RC), IBV_WR_RDMA_READ, other + 3, near.mr->rkey, 8);
    EQUAL(ibv_dereg_mr(near.mr), 0);
}

/* A part of the near buffer, under a region that the peer cannot reach by itself. */
static struct ibv_mw_bind_info part(size_t offset, uint64_t len, unsigned rights) {
    static struct ibv_mr *mr;
    if (!mr) CHECK(mr = ibv_reg_mr(near.pd, near.memory, SIZE, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND));
    return (struct ibv_mw_bind_info){mr, (uintptr_t)near.memory + offset, len, rights};
}

static uint32_t bind_type_1(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind_info info) {
    EQUAL(ibv_bind_mw(qp, mw, &(struct ibv_mw_bind){.send_flags = IBV_SEND_SIGNALED, .bind_info = info}), 0);
    EQUAL(NEXT(near.cq, IBV_WC_SUCCESS).opcode, IBV_WC_BIND_MW);
    return mw->rkey;
}

int lacks_windows(void) {
    struct ibv_device_attr device;
    EQUAL(ibv_query_device(near.context, &device), 0);
    if (device.device_cap_flags & IBV_DEVICE_MEM_WINDOW) return 0;
    CHECK(device.vendor_part_id == 0x1003 && !ibv_alloc_mw(near.pd, IBV_MW_TYPE_1));
    return puts("the card has no windows");
}

void windows_type_1(void) {
    if (lacks_windows()) return;
    struct ibv_qp *binder = connected(IBV_QPT_RC).near;
    struct ibv_mw *mw = ibv_alloc_mw(near.pd, IBV_MW_TYPE_1);
    CHECK(mw);
    unsigned char *start = near.memory + 4001;
    uint32_t first = bind_type_1(binder, mw, part(4001, 9000, IBV_ACCESS_REMOTE_WRITE));
    struct pair qps = connected(IBV_QPT_RC);
    writes(qps, start + 1, first, start + 1, 8999);
    is_denied(qps, IBV_WR_RDMA_WRITE, start + 1, first, 9000);
    is_denied(connected(IBV_QPT_RC), IBV_WR_RDMA_READ, start, first, 8);

    uint32_t second = bind_type_1(binder, mw, part(4001, 100, IBV_ACCESS_REMOTE_WRITE));
    qps = connected(IBV_QPT_RC);
    writes(qps, start, second, start, 100);
    is_denied(qps, IBV_WR_RDMA_WRITE, start, first, 8);
    is_denied(connected(IBV_QPT_RC), IBV_WR_RDMA_WRITE, start, bind_type_1(binder, mw, part(0, 0, 0)), 8);
    CHECK(!ibv_dereg_mr(part(0, 0, 0).mr) && !ibv_dealloc_mw(mw));
}

static uint32_t bind_type_2(struct ibv_qp *qp, struct ibv_mw *mw, unsigned rights, enum ibv_wc_status wanted) {
    uint32_t rkey = ibv_inc_rkey(mw->rkey);
    post(qp, NULL, 0, (struct ibv_send_wr){.opcode = IBV_WR_BIND_MW, .bind_mw = {mw, rkey, part(4001, 9000, rights)}});
    NEXT(near.cq, wanted);
    return mw->rkey = rkey;
}

void windows_type_2(void) {
    if (lacks_windows()) return;
    struct ibv_mw *mw = ibv_alloc_mw(near.pd, IBV_MW_TYPE_2);
    CHECK(mw);
    unsigned char *start = near.memory + 4001;
    struct pair qps = connected(IBV_QPT_RC);
    uint32_t rkey = bind_type_2(qps.near, mw, IBV_ACCESS_REMOTE_WRITE, IBV_WC_SUCCESS);
    writes(qps, start, rkey, start, 9000);
    is_denied(connected(IBV_QPT_RC), IBV_WR_RDMA_WRITE, start, rkey, 8);
    post(qps.near, NULL, 0, (struct ibv_send_wr){.opcode = IBV_WR_LOCAL_INV, .invalidate_rkey = rkey});
    EQUAL(NEXT(near.cq, IBV_WC_SUCCESS).opcode, IBV_WC_LOCAL_INV);
    is_denied(qps, IBV_WR_RDMA_WRITE, start, rkey, 8);

    qps = connected(IBV_QPT_RC);
    rkey = bind_type_2(qps.near, mw, IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_ZERO_BASED, IBV_WC_SUCCESS);
    writes(qps, (void *)10, rkey, start + 10, 8990);
    post_receive(&near, qps.near, 20000, 3000);
    post(qps.far, far.mr, 3000, (struct ibv_send_wr){.opcode = IBV_WR_SEND_WITH_INV, .invalidate_rkey = rkey});
    NEXT(far.cq, IBV_WC_SUCCESS);
    struct ibv_wc wc = NEXT(near.cq, IBV_WC_SUCCESS);
    CHECK(wc.wc_flags & IBV_WC_WITH_INV && wc.invalidated_rkey == rkey && wc.byte_len == 3000);
    is_denied(qps, IBV_WR_RDMA_WRITE, (void *)10, rkey, 8);

    /* It cannot be bound twice. */
    qps = connected(IBV_QPT_RC);
    bind_type_2(qps.near, mw, IBV_ACCESS_REMOTE_WRITE, IBV_WC_SUCCESS);
    bind_type_2(qps.near, mw, IBV_ACCESS_REMOTE_WRITE, IBV_WC_MW_BIND_ERR);
    EQUAL(ibv_dealloc_mw(mw), 0);
}
