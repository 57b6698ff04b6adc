/* What costs.rs does, on libibverbs. Each counted_* function is one row, and handles BATCH requests.
 *
 * The lists are built beforehand. As in a real program, a request still gets its buffer and its id. */
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { BATCH = 32, ROUNDS = 4, SIZE = 32, SETTLE_US = 40000 };
#define COUNTED __attribute__((noipa)) static void
#define CHECK(x) do { if (!(x)) { fprintf(stderr, "failed: %s\n", #x); exit(1); } } while (0)

static struct ibv_cq *send_cq, *receive_cq;
static struct ibv_qp *qp;
static struct ibv_qp_ex *qpx;
static struct ibv_mr *mr;
static char memory[4 * BATCH][SIZE];
static volatile int size = SIZE;
static uint64_t pool[3 * BATCH], *top = pool;
static struct ibv_sge sges[BATCH], receive_sges[BATCH];
static struct ibv_send_wr sends[BATCH], *bad_send;
static struct ibv_recv_wr receives[BATCH], *bad_receive;
static struct ibv_wc completions[BATCH];

static void prepare(enum ibv_wr_opcode opcode, int flags, int is_list)
{
	for (int i = 0; i < BATCH; i++) {
		int has_next = is_list && i + 1 < BATCH;
		sges[i] = receive_sges[i] = (struct ibv_sge){ .length = SIZE, .lkey = mr->lkey };
		sends[i] = (struct ibv_send_wr){ .next = has_next ? &sends[i + 1] : NULL, .sg_list = &sges[i], .num_sge = 1,
			.opcode = opcode, .send_flags = IBV_SEND_SIGNALED | flags, .wr.rdma = { (uintptr_t)memory[3 * BATCH], mr->rkey } };
		receives[i] = (struct ibv_recv_wr){ .next = has_next ? &receives[i + 1] : NULL, .sg_list = &receive_sges[i], .num_sge = 1 };
	}
}

#define EACH for (int i = 0; i < BATCH; i++)
#define RECEIVE receives[i].wr_id = receive_sges[i].addr = *--top
#define BUFFER sends[i].wr_id = sges[i].addr = *--top
#define INLINE sges[i].addr = (uintptr_t)memory[3 * BATCH]
#define TAKE(wc) do { CHECK((wc).status == IBV_WC_SUCCESS); if ((wc).wr_id) *top++ = (wc).wr_id; } while (0)

COUNTED counted_receive_alone(void) { EACH { RECEIVE; CHECK(!ibv_post_recv(qp, &receives[i], &bad_receive)); } }
COUNTED counted_receive_batch(void) { EACH RECEIVE; CHECK(!ibv_post_recv(qp, receives, &bad_receive)); }

#define SENDS(name, fill) \
	COUNTED counted_##name##_alone(void) { EACH { fill; CHECK(!ibv_post_send(qp, &sends[i], &bad_send)); } } \
	COUNTED counted_##name##_batch(void) { EACH fill; CHECK(!ibv_post_send(qp, sends, &bad_send)); }
SENDS(inline, INLINE)
SENDS(send, BUFFER)
SENDS(write, BUFFER)

#define BUILDERS(name, build) \
	COUNTED counted_##name##_alone_wr(void) { EACH { ibv_wr_start(qpx); build; CHECK(!ibv_wr_complete(qpx)); } } \
	COUNTED counted_##name##_batch_wr(void) { ibv_wr_start(qpx); EACH { build; } CHECK(!ibv_wr_complete(qpx)); }
BUILDERS(inline, (qpx->wr_id = 0, ibv_wr_send(qpx), ibv_wr_set_inline_data(qpx, memory[3 * BATCH], size)))
BUILDERS(send, (qpx->wr_id = *--top, ibv_wr_send(qpx), ibv_wr_set_sge(qpx, mr->lkey, *top, SIZE)))
BUILDERS(write, (qpx->wr_id = *--top, ibv_wr_rdma_write(qpx, mr->rkey, (uintptr_t)memory[3 * BATCH]), ibv_wr_set_sge(qpx, mr->lkey, *top, SIZE)))

#define POLLS(name, cq) \
	COUNTED counted_##name##_alone(void) { EACH { CHECK(ibv_poll_cq(cq, 1, completions) == 1); TAKE(completions[0]); } } \
	COUNTED counted_##name##_batch(void) { CHECK(ibv_poll_cq(cq, BATCH, completions) == BATCH); EACH TAKE(completions[i]); }
POLLS(sent, send_cq)
POLLS(received, receive_cq)
COUNTED counted_empty_alone(void) { EACH CHECK(ibv_poll_cq(send_cq, 1, completions) == 0); }

static void connect_to_itself(uint16_t lid)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = 1, .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
		.path_mtu = IBV_MTU_1024, .dest_qp_num = qp->qp_num, .ah_attr = { .dlid = lid, .port_num = 1 },
		.min_rnr_timer = 12, .timeout = 14, .retry_cnt = 7, .rnr_retry = 7 };
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
		IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
		IBV_QP_MAX_QP_RD_ATOMIC));
}

static void round_of(void (*post)(void), enum ibv_wr_opcode opcode, int flags, int is_list)
{
	prepare(opcode, flags, is_list);
	if (opcode == IBV_WR_SEND)
		is_list ? counted_receive_batch() : counted_receive_alone();
	post();
	usleep(SETTLE_US);
	is_list ? counted_sent_batch() : counted_sent_alone();
	if (opcode == IBV_WR_SEND)
		is_list ? counted_received_batch() : counted_received_alone();
	counted_empty_alone();
}

int main(void)
{
	struct ibv_context *context = ibv_open_device(ibv_get_device_list(NULL)[0]);
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_port_attr port;

	CHECK(mr = ibv_reg_mr(pd, memory, sizeof memory, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE));
	send_cq = ibv_create_cq(context, 128, NULL, NULL, 0);
	receive_cq = ibv_create_cq(context, 128, NULL, NULL, 0);
	struct ibv_qp_init_attr_ex init = { .send_cq = send_cq, .recv_cq = receive_cq, .cap = { 128, 128, 4, 4, 64 },
		.qp_type = IBV_QPT_RC, .pd = pd, .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE };
	if ((qp = ibv_create_qp_ex(context, &init))) {
		qpx = ibv_qp_to_qp_ex(qp);
		qpx->wr_flags = IBV_SEND_SIGNALED;
	} else {
		init.comp_mask = IBV_QP_INIT_ATTR_PD;
		CHECK(qp = ibv_create_qp_ex(context, &init));
	}
	CHECK(!ibv_query_port(context, 1, &port));
	connect_to_itself(port.lid);
	for (int i = 0; i < 3 * BATCH; i++)
		*top++ = (uintptr_t)memory[i];

#define ROUNDS_OF(name, suffix, opcode, flags) \
	round_of(counted_##name##_alone##suffix, opcode, flags, 0), round_of(counted_##name##_batch##suffix, opcode, flags, 1)
	for (int round = 0; round < ROUNDS; round++) {
		ROUNDS_OF(inline, , IBV_WR_SEND, IBV_SEND_INLINE);
		ROUNDS_OF(send, , IBV_WR_SEND, 0);
		ROUNDS_OF(write, , IBV_WR_RDMA_WRITE, 0);
		if (!qpx)
			continue;
		ROUNDS_OF(inline, _wr, IBV_WR_SEND, 0);
		ROUNDS_OF(send, _wr, IBV_WR_SEND, 0);
		ROUNDS_OF(write, _wr, IBV_WR_RDMA_WRITE, 0);
	}
	return 0;
}
