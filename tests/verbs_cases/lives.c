/* Cases that run while something happens to the fabric, the card or another program. */
#include "rig.h"

#include <pthread.h>

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static volatile sig_atomic_t is_stopped;
static void stop(int signal) { is_stopped = signal; }

static void *print_events(void *context) {
    for (struct ibv_async_event event; !ibv_get_async_event(context, &event); ibv_ack_async_event(&event))
        printf("event: %s\n", ibv_event_type_str(event.event_type));
    return NULL;
}

/* Writes and compares until SIGTERM, or until a write fails. It counts aloud. The number is the timeout's code. */
void streaming(void) {
    struct ibv_qp *qp = make_qp(&near, IBV_QPT_RC, NULL), *peer = make_qp(&far, IBV_QPT_RC, NULL);
    pthread_t thread;
    if (number) ack_timeout = number;
    join(qp, peer);
    signal(SIGTERM, stop);
    EQUAL(pthread_create(&thread, NULL, print_events, near.context), 0);
    for (unsigned round = 1; !is_stopped; round++) {
        struct ibv_wc wc;
        fill(near.memory, SIZE, round);
        post(qp, near.mr, SIZE, rdma(IBV_WR_RDMA_WRITE, far.memory, far.mr->rkey));
        while (!ibv_poll_cq(near.cq, 1, &wc)) usleep(1000);
        if (wc.status) printf("write: %s\n", ibv_wc_status_str(wc.status)), exit(3);
        CHECK(holds(far.memory, SIZE, round));
        if (round % 16 == 0) printf("written %u\n", round);
    }
}

static void *await_completion_events(void *channel) {
    struct ibv_cq *cq;
    for (void *context; !ibv_get_cq_event(channel, &cq, &context);) ibv_ack_cq_events(cq, 1);
    return NULL;
}

/* Rings doorbells without a pause until the card goes. Then nothing may hang, and everything can be destroyed. */
void until_fatal(void) {
    struct ibv_comp_channel *channel = ibv_create_comp_channel(near.context);
    struct ibv_cq *idle = ibv_create_cq(near.context, 8, NULL, channel, 0);
    struct pair pair = connected(IBV_QPT_RC), stalled = connected(IBV_QPT_RC);
    struct ibv_wc wc;
    pthread_t waiter;
    /* It finds no receive, so the card reads this memory again and again, for as long as it runs. */
    post(stalled.near, near.mr, SIZE / 64, plain_send());
    CHECK(idle && !pthread_create(&waiter, NULL, await_completion_events, channel));
    puts("running");
    for (int polled = 1; polled >= 0; polled = ibv_poll_cq(near.cq, 1, &wc)) {
        if (polled) post(pair.near, near.mr, 64, rdma(IBV_WR_RDMA_WRITE, far.memory, far.mr->rkey));
        ibv_req_notify_cq(idle, 0);
        /* QEMU queues doorbells without a bound, and the service's next read would wait for them all. */
        usleep(1000);
    }
    alarm(DEADLINE_SECONDS);
    EQUAL(next_event(&near).event_type, IBV_EVENT_DEVICE_FATAL);
    post(pair.near, near.mr, 64, plain_send());
    CHECK(!ibv_alloc_pd(near.context) && errno == EIO);
    CHECK(!pthread_join(waiter, NULL) && !ibv_destroy_qp(pair.near) && !ibv_destroy_qp(stalled.near));
    CHECK(!ibv_destroy_cq(idle) && !ibv_destroy_cq(near.cq));
    CHECK(!ibv_dereg_mr(near.mr) && !ibv_dealloc_pd(near.pd) && !ibv_close_device(near.context));
    /* It lives on, and must not keep the service from starting again. */
    puts("survived");
    alarm(0);
    signal(SIGTERM, stop);
    while (!is_stopped) usleep(100 * 1000);
}

/* Tells `started` once it has done everything once. */
static _Noreturn void churn(int started) {
    open_sides();
    for (int round = 0;; round++) {
        struct pair pair = connected(IBV_QPT_RC);
        struct ibv_mr *mr = ibv_reg_mr(near.pd, near.memory, SIZE, 0);
        struct ibv_srq *srq = ibv_create_srq(near.pd, &(struct ibv_srq_init_attr){.attr = {8, 1, 0}});
        CHECK(mr && srq);
        for (int count = 0; count < 4; count++) post(pair.near, mr, SIZE, rdma(IBV_WR_RDMA_WRITE, far.memory, far.mr->rkey));
        for (int count = 0; count < 4; count++) NEXT(near.cq, IBV_WC_SUCCESS);
        CHECK(!ibv_destroy_qp(pair.near) && !ibv_destroy_qp(pair.far) && !ibv_dereg_mr(mr) && !ibv_destroy_srq(srq));
        if (round == 0 && started >= 0) EQUAL(write(started, "", 1), 1);
    }
}

/* Kills so many programs, at moments spread over all that they do. The first two show how long that takes. */
void kills(void) {
    double life = 0;
    for (long count = -2; count < number; count++) {
        int started[2], status = 0;
        double start = seconds();
        EQUAL(pipe(started), 0);
        pid_t child = fork();
        if (child == 0) churn(started[1]);
        close(started[1]);
        if (count < 0) {
            EQUAL(read(started[0], &status, 1), 1);
            life = seconds() - start;
        } else {
            usleep(1.2e6 * life * drand48());
        }
        CHECK(!kill(child, SIGKILL) && waitpid(child, &status, 0) == child);
        EQUAL(status, SIGKILL);
        close(started[0]);
    }
}

static int compare(const void *left, const void *right) { return (*(double *)left > *(double *)right) - (*(double *)left < *(double *)right); }

enum { ROUNDS = 31 };

#define TIME(name, make, destroy) do { \
    double taken[ROUNDS]; \
    for (int round = 0; round < ROUNDS; round++) { \
        double start = seconds(); \
        void *made = make; \
        taken[round] = 1e6 * (seconds() - start); \
        CHECK(made && !destroy(made)); \
    } \
    qsort(taken, ROUNDS, sizeof *taken, compare); \
    printf("%s: %.0f us (%.0f to %.0f)\n", name, taken[ROUNDS / 2], taken[0], taken[ROUNDS - 1]); \
} while (0)

/* For the benchmark: the median, the least and the most. */
void costs(void) {
    void *memory = memset(malloc(1 << 20), 1, 1 << 20);
    TIME("open a device", ibv_open_device(near.context->device), ibv_close_device);
    TIME("register 1 MiB", ibv_reg_mr(near.pd, memory, 1 << 20, IBV_ACCESS_LOCAL_WRITE), ibv_dereg_mr);
    TIME("create a QP", make_qp(&near, IBV_QPT_RC, NULL), ibv_destroy_qp);
}
