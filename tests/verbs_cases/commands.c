/* Completion channels, and what a wrong command gets. */
#include "rig.h"

#include <rdma/ib_user_verbs.h>

static int is_readable(int descriptor, int milliseconds) { return poll(&(struct pollfd){descriptor, POLLIN, 0}, 1, milliseconds); }

static void send_one(struct pair pair, unsigned flags) {
    post_receive(&far, pair.far, 0, 8);
    post(pair.near, near.mr, 8, (struct ibv_send_wr){.opcode = IBV_WR_SEND, .send_flags = flags});
    NEXT(near.cq, IBV_WC_SUCCESS);
}

void completion_events(void) {
    struct ibv_comp_channel *channel = ibv_create_comp_channel(far.context);
    struct ibv_cq *cq;
    void *context;
    CHECK(channel && (far.cq = ibv_create_cq(far.context, 63, &far, channel, 0)));
    struct pair pair = connected(IBV_QPT_RC);
    /* More rounds than the doorbell's sequence number has values. */
    for (int round = 0; round < 6; round++) {
        EQUAL(ibv_req_notify_cq(far.cq, round % 2), 0);
        if (round % 2) send_one(pair, 0), NEXT(far.cq, IBV_WC_SUCCESS);
        CHECK(!is_readable(channel->fd, 20));
        send_one(pair, round % 2 ? IBV_SEND_SOLICITED : 0);
        CHECK(is_readable(channel->fd, DEADLINE_SECONDS * 1000));
        CHECK(!ibv_get_cq_event(channel, &cq, &context) && cq == far.cq && context == &far);
        ibv_ack_cq_events(cq, 1);
        NEXT(far.cq, IBV_WC_SUCCESS);
    }
    /* An event that nobody has read goes with its queue, and is not waited for. */
    EQUAL(ibv_req_notify_cq(far.cq, 0), 0);
    send_one(pair, 0);
    CHECK(is_readable(channel->fd, DEADLINE_SECONDS * 1000));
    alarm(DEADLINE_SECONDS);
    EQUAL(ibv_destroy_cq(far.cq), EBUSY);
    CHECK(!ibv_destroy_qp(pair.far) && !ibv_destroy_cq(far.cq) && !is_readable(channel->fd, 0));
    EQUAL(fcntl(channel->fd, F_SETFL, O_NONBLOCK), 0);
    CHECK(ibv_get_cq_event(channel, &cq, &context) && errno == EAGAIN);
    EQUAL(ibv_destroy_comp_channel(channel), 0);
}

/* The errno of a command with this header. Its body is an address and a handle, or the handle alone. */
static int refusal(uint32_t command, int in_words, int out_words, size_t len, void *response, uint32_t handle) {
    struct { struct ib_uverbs_cmd_hdr header; uint64_t first, second; } request = {
        {command, in_words, out_words}, response ? (uintptr_t)response : handle, handle};
    return write(near.context->cmd_fd, &request, len) < 0 ? errno : 0;
}

void wrong_commands(void) {
    uint64_t response[64];
    EQUAL(refusal(IB_USER_VERBS_CMD_ALLOC_PD, 1, 2, 4, response, 0), EINVAL);
    EQUAL(refusal(IB_USER_VERBS_CMD_ALLOC_PD, 5, 2, 16, response, 0), EINVAL);
    EQUAL(refusal(IB_USER_VERBS_CMD_ALLOC_PD, 3, 2, 12, response, 0), ENOSPC);
    EQUAL(refusal(IB_USER_VERBS_CMD_ALLOC_PD, 4, 0, 16, response, 0), ENOSPC);
    EQUAL(refusal(IB_USER_VERBS_CMD_ALLOC_PD, 4, 3, 16, (void *)8, 0), EFAULT);
    EQUAL(refusal(IB_USER_VERBS_CMD_ALLOC_PD | 0x100, 4, 2, 16, response, 0), EINVAL);
    EQUAL(refusal(0xfe, 4, 2, 16, response, 0), EOPNOTSUPP);
    EQUAL(refusal(IB_USER_VERBS_CMD_QUERY_PORT, 6, 10, 24, response, 9), EINVAL);
    EQUAL(refusal(IB_USER_VERBS_CMD_DEALLOC_PD, 3, 0, 12, NULL, near.cq->handle), EINVAL);
    EQUAL(refusal(IB_USER_VERBS_CMD_DEALLOC_PD, 3, 0, 12, NULL, near.pd->handle), EBUSY);
    CHECK(write(near.context->cmd_fd, (void *volatile){(void *)8}, 16) < 0 && errno == EFAULT);

    /* The other context has a handle that this one lacks. */
    struct ibv_pd *theirs = NULL;
    for (int count = 0; count < 8; count++) CHECK(theirs = ibv_alloc_pd(far.context));
    EQUAL(refusal(IB_USER_VERBS_CMD_DEALLOC_PD, 3, 0, 12, NULL, theirs->handle), ENOENT);
    EQUAL(ibv_dealloc_pd(theirs), 0);

    struct ibv_device_attr device;
    EQUAL(ibv_query_device(near.context, &device), 0);
    CHECK(!ibv_reg_mr(near.pd, near.memory, SIZE, IBV_ACCESS_REMOTE_WRITE) && errno == EINVAL);
    CHECK(!ibv_create_cq(near.context, 8, NULL, NULL, near.context->num_comp_vectors) && errno == EINVAL);
    EQUAL(set_state(make_qp(&near, IBV_QPT_RC, NULL), IBV_QPS_RTS), EINVAL);
    every_byte();
}

/* As many as the device says can be had, and one more changes nothing. */
void quotas(void) {
    struct ibv_device_attr device;
    struct ibv_cq *cq = NULL;
    EQUAL(ibv_query_device(near.context, &device), 0);
    for (int count = 1; count < device.max_cq; count++) CHECK(cq = ibv_create_cq(near.context, 1, NULL, NULL, 0));
    CHECK(!ibv_create_cq(near.context, 1, NULL, NULL, 0) && errno == ENOMEM);
    CHECK(ibv_create_cq(far.context, 1, NULL, NULL, 0));
    CHECK(!ibv_destroy_cq(cq) && ibv_create_cq(near.context, 1, NULL, NULL, 0));
    every_byte();
}
