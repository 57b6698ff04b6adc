/* What the cases share: two cards, the queue pairs between them, and checks that end the program. */
#pragma once

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition, 0, 0))
#define EQUAL(found, wanted) equal(__FILE__, __LINE__, #found, (found), (wanted))
/* Takes the next completion, which must have this status. */
#define NEXT(cq, wanted) next(__FILE__, __LINE__, (cq), (wanted))

enum { SIZE = 1 << 16, QKEY = 0x1234, PSN = 0xfffffe, GRH = 40, DEADLINE_SECONDS = 60 };
enum { RIGHTS = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC };

/* One card's PD, CQ and buffer. Each case gets new ones. */
struct side {
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_cq *cq;
    struct ibv_mr *mr;
    unsigned char *memory;
    uint16_t lid;
    int is_mlx4;
};

struct pair {
    struct ibv_qp *near, *far;
};

/* `near` is the card under test, and `far` its peer. */
extern struct side near, far;
/* What follows the name of a case. */
extern long number;
extern uint8_t ack_timeout;

struct ibv_device *device_named(const char *name);
void open_sides(void);

_Noreturn void fail(const char *file, int line, const char *what, long found, long wanted);
void equal(const char *file, int line, const char *what, long found, long wanted);
struct ibv_wc next(const char *file, int line, struct ibv_cq *cq, enum ibv_wc_status wanted);
/* Whether the CQ stays empty for a moment. */
int stays_empty(struct ibv_cq *cq);
struct ibv_async_event next_event(struct side *side);

void fill(unsigned char *memory, size_t len, unsigned seed);
int holds(const unsigned char *memory, size_t len, unsigned seed);

struct ibv_qp *make_qp(struct side *side, enum ibv_qp_type type, struct ibv_srq *srq);
int set_state(struct ibv_qp *qp, enum ibv_qp_state state);
struct ibv_qp_attr query(struct ibv_qp *qp);
/* From reset to RTR, and from there to RTS. */
void start_receiving(struct ibv_qp *qp, struct side *peer, uint32_t peer_qpn);
void start_sending(struct ibv_qp *qp);
struct pair join(struct ibv_qp *on_near, struct ibv_qp *on_far);
struct pair connected(enum ibv_qp_type type);

void post_receive(struct side *side, struct ibv_qp *qp, size_t offset, uint32_t len);
void post_shared(struct ibv_srq *srq, struct ibv_mr *mr, size_t offset, uint32_t len);
/* Posts `wr`, signalled, with the first `len` bytes under `mr` if there is one. */
void post(struct ibv_qp *qp, struct ibv_mr *mr, uint32_t len, struct ibv_send_wr wr);
struct ibv_send_wr plain_send(void);
struct ibv_send_wr rdma(enum ibv_wr_opcode opcode, const void *address, uint32_t rkey);
struct ibv_send_wr datagram(struct side *from, struct side *to, struct ibv_qp *qp);

/* A ConnectX-3 has none, unless it is a Pro. */
int lacks_windows(void);

void attributes(void), draining(void), send_errors(void), flushing(void);
void shared_receives(void), unreliable(void), extended(void), resizing(void), multicast(void);
void any_alignment(void), registering_again(void), windows_type_1(void), windows_type_2(void);
void every_byte(void), any_memory(void), forking(void), no_system_calls(void);
void completion_events(void), wrong_commands(void), quotas(void);
void firmware_commands(void);
void streaming(void), until_fatal(void), kills(void), costs(void);
